"""Keeps attention with dropout one node. PyTorch spells it out, with the whole matrix of scores.

Its dropout follows from one seed, which PyTorch's generator draws. Graphs without gradients do the
same, since activation checkpointing may run one before the graph with gradients.
"""

import math
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule
from torch.nn import functional

from treadle._bridge.internals import in_transform
from treadle._bridge.precision import result_type
from treadle._compile.attention_op import draw_seed
from treadle._compile.dynamo_nodes import enters_dual_level
from treadle._compile.exclusion import is_excluded


def keep_attention_whole(gm: GraphModule) -> None:
    """Changes Dynamo's graph and those of its checkpoints, before they become operators."""
    # The operator has no forward derivative.
    if enters_dual_level(gm):
        return
    for module in gm.modules():
        if not isinstance(module, GraphModule):
            continue
        calls = (node for node in module.graph.nodes if node.op == "call_function")
        nodes = [node for node in calls if node.target in _STAND_INS and not is_excluded(node)]
        for node in nodes:
            node.target = _STAND_INS[node.target]
        if nodes:
            module.recompile()


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    tensors = query, key, value
    dtype = result_type(tensors, None) if 0 < dropout_p < 1 and not in_transform() else None
    if dtype is None or not _fits(*tensors, enable_gqa) or not _takes(attn_mask, dtype, is_causal):
        return functional.scaled_dot_product_attention(
            *tensors, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    mask = attn_mask
    if mask is not None and mask.dtype is torch.bool:
        mask = torch.where(mask, 0.0, -math.inf).to(dtype)
    elif mask is not None and torch.is_autocast_enabled("cpu"):
        mask = mask.to(dtype)
    options = float(dropout_p), bool(is_causal), None if scale is None else float(scale)
    casts = (tensor.to(dtype) for tensor in tensors)
    output, _ = torch.ops.treadle.attention(*casts, mask, draw_seed(), *options)
    return output.contiguous()  # As PyTorch's is. Inside a Program, that costs nothing.


def _fits(query: Tensor, key: Tensor, value: Tensor, shares_heads: bool) -> bool:
    if any(each.dim() != 4 or each.numel() == 0 for each in (query, key, value)):
        return False
    batch, heads, _, size = query.shape
    heads_fit = heads % key.shape[1] == 0 if shares_heads else heads == key.shape[1]
    keys_fit = (key.shape[0], key.shape[3]) == (batch, size) and key.shape[:3] == value.shape[:3]
    return bool(heads_fit and keys_fit)


def _takes(mask: Tensor | None, dtype: torch.dtype, is_causal: bool) -> bool:
    if mask is None:
        return True
    return not is_causal and mask.dim() <= 4 and mask.dtype in (torch.bool, torch.float32, dtype)


def _with_own_attention(stock: Any) -> Any:
    """A copy of PyTorch's function, which Dynamo does not look into, that calls `_attend`."""
    scope = {**stock.__globals__, "scaled_dot_product_attention": _attend}
    copy = FunctionType(stock.__code__, scope, f"treadle_{stock.__name__}", stock.__defaults__)
    copy.__module__ = __name__
    scope[stock.__name__] = copy
    return copy


treadle_multi_head_attention_forward = _with_own_attention(functional.multi_head_attention_forward)
_STAND_INS: dict[object, Any] = {
    functional.scaled_dot_product_attention: _attend,
    functional.multi_head_attention_forward: treadle_multi_head_attention_forward,
}
