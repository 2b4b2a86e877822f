"""Compares two results of any structure."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from numbers import Number
from typing import Any

import numpy as np
import torch

from treadle._report.array_error import array_error


def relative_error(actual: object, expected: object) -> float | None:
    """For the worst array: the largest difference over the largest magnitude."""
    return max(_errors(actual, expected), default=None)


def _errors(actual: Any, expected: Any) -> Iterator[float]:
    if isinstance(expected, torch.Tensor | np.ndarray | np.generic | Number):
        yield array_error(_as_array(actual), _as_array(expected))
    elif isinstance(expected, str):
        yield 0.0 if actual == expected else math.inf
    elif (parts := _parts(expected)) is not None:
        others = _parts(actual)
        if others is None or others.keys() != parts.keys():
            yield math.inf
        else:
            for key, part in parts.items():
                yield from _errors(others[key], part)


def _parts(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _as_array(value: Any) -> np.ndarray[Any, Any]:
    if isinstance(value, torch.Tensor):
        dense = value.to_padded_tensor(0) if value.is_nested else value.to_dense()
        value = (dense if dense.is_complex() else dense.double()).numpy(force=True)
    return np.asarray(value)
