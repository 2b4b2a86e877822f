"""Makes every second derivative through a compiled graph an error, where some would be zero.

AOTAutograd's backward pass has no derivative, and says so only to those who differentiate it by a
tensor that it has saved. So under `create_graph`, its incoming gradient is tied to all inputs.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class _Tie(torch.autograd.Function):
    """A zero that depends on its inputs, and keeps none of them."""

    @staticmethod
    def forward(_context: Any, *_inputs: Tensor) -> Tensor:
        return torch.zeros((), device="cpu")

    @staticmethod
    def backward(context: Any, _gradient: Tensor) -> tuple[None, ...]:
        return (None,) * len(context.needs_input_grad)


def refusing_second_derivatives(run: Callable[..., Any]) -> Callable[..., Any]:
    def call(*inputs: Any) -> Any:
        apply: Any = _Tie.apply
        tie = apply(*filter(_needs_gradient, inputs))

        def tied(gradient: Tensor | None) -> Tensor | None:
            return gradient + tie if gradient is not None and torch.is_grad_enabled() else None

        outputs = run(*inputs)
        for output in filter(_needs_gradient, outputs):
            if not output.is_leaf:
                output.register_hook(tied)
        return outputs

    return call


def _needs_gradient(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad
