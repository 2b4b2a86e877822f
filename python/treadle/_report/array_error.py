"""Compares two arrays."""

import math
from typing import Any

import numpy as np


def array_error(actual: np.ndarray[Any, Any], expected: np.ndarray[Any, Any]) -> float:
    """The largest difference over the largest magnitude."""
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
