"""Keeps the zeros that `nn.TransformerEncoder` gives at padded positions in eager inference.

There it drops the padding, by way of nested tensors, which PyTorch turns off for every compiler.
"""

import functools
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from treadle._compile import patches
from treadle._compile.tracing import options_of

_STOCK: Any = nn.TransformerEncoder.forward
# Under another name, so that it is traced and not substituted again.
_stock_forward = FunctionType(_STOCK.__code__.replace(co_name="stock_forward"), _STOCK.__globals__)


def _forward(
    encoder: nn.TransformerEncoder,
    src: Tensor,
    mask: Tensor | None = None,
    src_key_padding_mask: Tensor | None = None,
    is_causal: bool | None = None,
) -> Any:
    keys = src_key_padding_mask
    # It is only a hint, and to find it from the mask's values would break the graph.
    is_causal = bool(is_causal)
    if mask is not None or keys is None or not _would_nest(encoder, src, keys):
        return _stock_forward(encoder, src, mask, keys, is_causal)
    is_padding = keys != 0
    # It is dropped only if it all lies at the ends of the sequences.
    dropped = is_padding & (is_padding[:, 1:] >= is_padding[:, :-1]).all()
    output = src.masked_fill(dropped[..., None], 0)
    for layer in encoder.layers:
        output = layer(output, src_mask=None, is_causal=is_causal, src_key_padding_mask=is_padding)
    output = output.masked_fill(dropped[..., None], 0)
    return output if encoder.norm is None else encoder.norm(output)


def _would_nest(encoder: Any, src: Tensor, keys: Tensor) -> bool:
    """Without `mask_check`, the stock `forward` nests under Dynamo too, and breaks the graph."""
    layer = encoder.layers[0]
    return (
        getattr(encoder, "use_nested_tensor", False)
        and getattr(encoder, "mask_check", True)
        and torch.backends.mha.get_fastpath_enabled()
        and not (layer.training or src.is_nested or torch.is_autocast_enabled())
        and src.dim() == 3
        and keys.shape == src.shape[:2]
        and (keys.dtype is torch.bool or keys.is_floating_point())
        and not (
            torch.is_grad_enabled()
            and any(tensor.requires_grad for tensor in (src, *layer.parameters()))
        )
    )


@functools.cache
def keep_padding_zero() -> bool:
    """Returns whether that could be arranged."""
    return patches.substitute_when_inlining(
        {_STOCK.__code__}, lambda tracer: None if options_of(tracer) is None else (_forward,)
    )
