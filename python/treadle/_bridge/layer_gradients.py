"""What the gradient formulas of linear layers and convolutions share."""

from collections.abc import Iterable

import torch
from torch import Tensor

# For the input, the weight and the bias: the type of its gradient, or None if none is wanted.
GradientTypes = list[torch.dtype | None]


def wanted_types(tensors: Iterable[Tensor | None]) -> GradientTypes:
    return [
        tensor.dtype if tensor is not None and tensor.requires_grad else None for tensor in tensors
    ]


def with_gaps(gradients: list[Tensor], types: GradientTypes) -> list[Tensor | None]:
    """A backward op returns only the gradients that were wanted. This puts None in the gaps."""
    computed = iter(gradients)
    return [None if wanted is None else next(computed) for wanted in types]
