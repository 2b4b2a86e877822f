"""`treadle::matmul`, for factors of two or more axes. Its gradients are products too."""

from typing import Any

import torch
from torch import Tensor

from treadle import _native
from treadle._bridge.precision import cast, choose_math
from treadle._bridge.routing import ALLOCATORS, Operator


def _forward(left: Tensor, right: Tensor, dtype: torch.dtype, fast_math: bool | None) -> Any:
    math = choose_math(dtype, fast_math, "matmul")
    return _native.matmul(left, right, math, ALLOCATORS[dtype], torch.get_num_threads())


def _reference(
    left: Tensor, right: Tensor, dtype: torch.dtype | None = None, fast_math: bool | None = None
) -> Tensor:
    if min(left.dim(), right.dim()) < 2:
        raise ValueError(
            f"left and right have {left.dim()} and {right.dim()} axes, expected 2 or more each"
        )
    return cast(left, dtype) @ cast(right, dtype)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    left, right, _, fast_math = inputs
    ctx.save_for_backward(left, right)
    ctx.options = (output.dtype, fast_math)


def _gradients(ctx: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
    # Autograd itself sums each gradient over the axes that were broadcast.
    left, right = ctx.saved_tensors
    of_left = of_right = None
    if left.requires_grad:
        of_left = matmul.run((output_gradient, right.mT), *ctx.options)
    if right.requires_grad:
        of_right = matmul.run((left.mT, output_gradient), *ctx.options)
    return of_left, of_right, None, None


matmul = Operator(
    "matmul(Tensor left, Tensor right, ScalarType? dtype=None, bool? fast_math=None) -> Tensor",
    _forward,
    _reference,
    save=_save,
    backward=_gradients,
)
