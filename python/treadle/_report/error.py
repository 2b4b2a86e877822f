"""Compares two results of any structure."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from numbers import Number
from typing import Any

import numpy as np
import torch


def relative_error(actual: object, expected: object) -> float | None:
    """For the worst array: the largest difference over the largest magnitude."""
    return max(_errors(actual, expected), default=None)


def _errors(actual: Any, expected: Any) -> Iterator[float]:
    if isinstance(expected, torch.Tensor | np.ndarray | np.generic | Number):
        yield _array_error(_as_array(actual), _as_array(expected))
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


def _array_error(actual: np.ndarray[Any, Any], expected: np.ndarray[Any, Any]) -> float:
    if actual.shape != expected.shape:
        return math.inf
    if expected.dtype.kind not in "fciu":
        return 0.0 if np.array_equal(actual, expected) else math.inf
    wide = np.promote_types(expected.dtype, np.float64)
    actual, expected = actual.astype(wide), expected.astype(wide)
    finite = np.isfinite(expected) & np.isfinite(actual)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    difference = np.abs(actual[finite] - expected[finite]).max(initial=0)
    return float(difference / (np.abs(expected[finite]).max(initial=0) or 1))
