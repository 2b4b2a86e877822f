"""The type of a result, and the arithmetic that makes it, as PyTorch's settings ask."""

from collections.abc import Iterable

import torch
from torch import Tensor

from treadle import _native
from treadle._bridge import internals
from treadle._native import DataType, Error, Math

DATA_TYPES = {
    torch.float32: DataType.f32,
    torch.bfloat16: DataType.bf16,
    torch.float16: DataType.f16,
}
# The arithmetic of each type, without fast-math.
MATHS = {torch.float32: Math.f32, torch.bfloat16: Math.bf16, torch.float16: Math.f16}

# Other subclasses, such as quantised or distributed tensors, know only PyTorch's own operators.
_TENSOR_TYPES = (Tensor, torch.nn.Parameter, *internals.tracing_types)
_F32 = torch.float32
_MATH_F32 = Math.f32
_SWITCHES = {"matmul": "matmul", "attention": "matmul", "conv": "conv", "rnn": "rnn"}


class BetterInPyTorchError(Error):
    """Treadle could run the call, and chooses not to."""


def result_type(tensors: Iterable[Tensor | None], dtype: torch.dtype | None) -> torch.dtype | None:
    """The type to compute in, or None if the work is PyTorch's.

    It is `dtype`, or autocast's type, or else the type that all the tensors share.
    """
    if dtype is None and torch.is_autocast_enabled("cpu"):
        dtype = torch.get_autocast_dtype("cpu")
    may_mix = dtype is not None
    for tensor in tensors:
        if tensor is None:
            continue
        if type(tensor) not in _TENSOR_TYPES:
            return None
        own = tensor.dtype
        if dtype is None:
            if not tensor.is_cpu:
                return None
            dtype = own
        elif own is not dtype and not (may_mix and own in DATA_TYPES):
            return None
    return dtype if dtype in DATA_TYPES else None


def is_fast_beside_integers(family: str, quantize: str | None) -> bool:
    """Where `quantize` leaves these in float, bf16 adds little to the model's error."""
    return quantize is not None and family in ("attention", "conv")


def choose_math(
    dtype: torch.dtype, fast_math: bool | None, family: str, quantize: str | None = None
) -> Math:
    """`family` is "matmul", "attention", "conv" or "rnn", for the switch that `None` follows.

    Raises Error for work that is better left to PyTorch, which quantised work never is.
    """
    if dtype is _F32:
        if fast_math is None:
            setting = internals.fp32_precision("mkldnn", _SWITCHES[family])
            fast_math = (
                _native.environment_allows_bf16() if setting == "none" else setting == "bf16"
            ) or (setting != "ieee" and is_fast_beside_integers(family, quantize))
        if not fast_math:
            return _MATH_F32
    if internals.has_amx and not quantize and _only_pytorch_has_tiles(dtype):
        name = "float16" if dtype is torch.float16 else "bfloat16"
        raise BetterInPyTorchError(f"PyTorch multiplies {name} faster on this CPU, with AMX")
    return Math.fast if dtype is _F32 else MATHS[dtype]


def _only_pytorch_has_tiles(dtype: torch.dtype) -> bool:
    return internals.has_amx_f16 if dtype is torch.float16 else _native.isa() != "amx"


def cast(tensor: Tensor, dtype: torch.dtype | None) -> Tensor:
    return tensor if dtype is None else tensor.to(dtype)
