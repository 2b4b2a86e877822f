"""Buffers that are aligned alike for every contender. bf16 is held as uint16."""

import ctypes
import math

import numpy as np
from numpy.typing import DTypeLike

from treadle._bench.contenders import Array

_ALIGNMENT = 64
_PERIOD = 100_003


def blank(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
    """Every bit is set, which is NaN in f32 and bf16, so that an unwritten result shows."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.full(size + _ALIGNMENT, 0xFF, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def random(shape: tuple[int, ...], seed: int) -> Array:
    values = blank(shape)
    np.random.default_rng(seed).random(dtype=np.float32, out=values)
    values -= 0.5
    return values


def repeating(shape: tuple[int, ...], seed: int) -> Array:
    """Quicker than `random`. The period is odd and differs by seed, so tensors do not line up."""
    period = random((_PERIOD + 2 * seed,), seed)
    values = blank(shape)
    for start in range(0, values.size, len(period)):
        part = values.reshape(-1)[start : start + len(period)]
        part[...] = period[: len(part)]
    return values


def truncate_to_bf16(values: Array) -> None:
    bits = values.view(np.uint32)
    bits &= 0xFFFF0000


def to_bf16(values: Array) -> Array:
    halves = blank(values.shape, np.uint16)
    halves[...] = values.view(np.uint32) >> 16
    return halves


def to_f32(values: Array) -> Array:
    if values.dtype != np.uint16:
        return values
    return (values.astype(np.uint32) << 16).view(np.float32)


def pointer(values: Array) -> ctypes.c_void_p:
    """It keeps the array alive."""
    return values.ctypes.data_as(ctypes.c_void_p)
