"""The rules that all operators on arrays share: result types, arithmetic and new arrays."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from treadle import _native
from treadle._native import DataType, Math

# A NumPy array, or anything with `__dlpack__`.
Array: TypeAlias = Any
Activation: TypeAlias = str | tuple[Literal["clamp"], float, float] | None


def common_type(**arrays: Array) -> DataType:
    """bfloat16 if all the arrays are, and otherwise float32."""
    types = {_native.data_type(array, name) for name, array in arrays.items()}
    return DataType.f32 if DataType.f32 in types else DataType.bf16


def parse_type(dtype: DTypeLike) -> DataType:
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    if name not in ("float32", "bfloat16"):
        raise TypeError(f"dtype is {name}, expected float32 or bfloat16")
    return DataType.f32 if name == "float32" else DataType.bf16


def choose_math(data_type: DataType, fast_math: bool) -> Math:
    if data_type is DataType.bf16:
        return Math.bf16
    return Math.fast if fast_math else Math.f32


def allocator(data_type: DataType) -> Callable[..., NDArray[Any]]:
    """A function that makes a result from its sizes."""
    return _empty_f32 if data_type is DataType.f32 else _empty_bf16


def _empty_f32(*sizes: int) -> NDArray[Any]:
    return np.empty(sizes, np.float32)


def _empty_bf16(*sizes: int) -> NDArray[Any]:
    if "bfloat16" not in np.sctypeDict:
        raise TypeError(
            "the result is bfloat16, which NumPy does not know: pass `out`, or import ml_dtypes"
        )
    return np.empty(sizes, "bfloat16")
