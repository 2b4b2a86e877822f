"""The operators that Treadle adds to a joint graph, as PyTorch runs them."""

from typing import Any

import torch
from torch import Tensor

NORMALIZE = "treadle::normalize"


def _draw_mask(size: list[int], order: list[int], keep: float) -> Tensor:
    """With the bits of eager's dropout."""
    return torch.empty_permuted(size, order, dtype=torch.bool, device="cpu").bernoulli_(keep)


def _normalize(
    input: Tensor, mean: Tensor, inverse_deviation: Tensor, weight: Any, bias: Any
) -> Tensor:
    shape = (-1, *[1] * (input.dim() - 2))
    factor = inverse_deviation if weight is None else inverse_deviation * weight
    scaled = (input - mean.view(shape)) * factor.view(shape)
    return (scaled if bias is None else scaled + bias.view(shape)).to(input.dtype)


_library = torch.library.Library("treadle", "FRAGMENT")
_library.define(
    "draw_mask(SymInt[] size, int[] order, float keep) -> Tensor",
    tags=[torch.Tag.nondeterministic_seeded],
)
_library.impl("draw_mask", _draw_mask, "CompositeExplicitAutograd")
_library.define(
    "normalize(Tensor input, Tensor mean, Tensor inverse_deviation, Tensor? weight, Tensor? bias)"
    " -> Tensor"
)
_library.impl("normalize", _normalize, "CompositeExplicitAutograd")
draw_mask, normalize = torch.ops.treadle.draw_mask.default, torch.ops.treadle.normalize.default
