"""The rules that all operators on arrays share: result types, arithmetic and new arrays."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from treadle import _native
from treadle._native import DataType, Math

# A NumPy array, or anything with `__dlpack__`.
Array: TypeAlias = Any
Activation: TypeAlias = (
    str | tuple[Literal["leaky_relu"], float] | tuple[Literal["clamp"], float, float] | None
)
# One size for every spatial axis, or one for each.
Sizes: TypeAlias = int | Sequence[int]
Quantize: TypeAlias = Literal["int8", "int4"] | None


_TYPES = {"float32": DataType.f32, "bfloat16": DataType.bf16, "float16": DataType.f16}
_MATHS = {DataType.f32: Math.f32, DataType.bf16: Math.bf16, DataType.f16: Math.f16}


def common_type(**arrays: Array) -> DataType:
    """The type that all the arrays have, and otherwise float32."""
    types = {_native.data_type(array, name) for name, array in arrays.items()}
    return types.pop() if len(types) == 1 else DataType.f32


def parse_type(dtype: DTypeLike) -> DataType:
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    if name not in _TYPES:
        raise TypeError(f"dtype is {name}, expected float32, bfloat16 or float16")
    return _TYPES[name]


def parse_seed(seed: int) -> int:
    return operator.index(seed) % 2**64


def choose_math(data_type: DataType, fast_math: bool) -> Math:
    return Math.fast if fast_math and data_type is DataType.f32 else _MATHS[data_type]


def allocator(data_type: DataType) -> Callable[..., NDArray[Any]]:
    """A function that makes a result from its sizes."""
    return _ALLOCATORS[data_type]


def _empty_f32(*sizes: int) -> NDArray[Any]:
    return np.empty(sizes, np.float32)


def _empty_f16(*sizes: int) -> NDArray[Any]:
    return np.empty(sizes, np.float16)


def _empty_bf16(*sizes: int) -> NDArray[Any]:
    if "bfloat16" not in np.sctypeDict:
        raise TypeError(
            "the result is bfloat16, which NumPy does not know: pass `out`, or import ml_dtypes"
        )
    return np.empty(sizes, "bfloat16")


_ALLOCATORS = {DataType.f32: _empty_f32, DataType.bf16: _empty_bf16, DataType.f16: _empty_f16}
