"""What the suites in int8 share."""

import dataclasses
import math

import numpy as np

from bench import arrays
from bench.contest import Case
from bench.native import Precision
from treadle._bench.contenders import Array

_STEPS = 256
"""`integer_scale` in bench/native/precision.hpp follows from it."""
_LAYER_TOLERANCE = 0.03


def make_exact(input: Array, weight: Array) -> None:
    """In place, so that u8 holds the input and s8 the weight. Both come within ±0.5."""
    input += 0.5
    for values in input, weight:
        values[...] = np.floor(values * _STEPS).clip(max=_STEPS - 1) / _STEPS


def tensors(
    input: Array, weight: Array, shape: tuple[int, ...], precision: Precision
) -> list[Array]:
    """The input, the weight and a blank output of that shape, in the types of any precision."""
    if precision == "bf16":
        return [arrays.to_bf16(input), arrays.to_bf16(weight), arrays.blank(shape, np.uint16)]
    if precision != "integers":
        return [input, weight, arrays.blank(shape)]
    integers = [arrays.blank(input.shape, np.uint8), arrays.blank(weight.shape, np.int8)]
    for target, values in zip(integers, (input, weight), strict=True):
        target[...] = values * _STEPS
    return [*integers, arrays.blank(shape)]


def judged(case: Case, tolerance: float = _LAYER_TOLERANCE) -> Case:
    """Each library's error is shown, and bars no rival."""
    return dataclasses.replace(
        case,
        weight_bytes=case.weight_bytes // 4,
        in_int8=True,
        f32_tolerance=tolerance,
        rival_tolerance=math.inf,
    )
