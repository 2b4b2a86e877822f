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

from treadle import ops
from treadle._bridge.internals import in_transform
from treadle._bridge.precision import result_type
from treadle._compile.dynamo_nodes import enters_dual_level
from treadle._compile.exclusion import is_excluded

NAME = "treadle::attention"
_HEADS_INSIDE = (0, 2, 1, 3)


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


def _like_heads(like: Tensor, size: Any) -> Tensor:
    shape = (*like.shape[:3], size)
    return torch.empty_permuted(shape, _HEADS_INSIDE, dtype=like.dtype, device=like.device)


def _outputs(query: Tensor, _: Tensor, value: Tensor, *__: Any) -> tuple[Tensor, Tensor]:
    return _like_heads(query, value.shape[3]), query.new_empty(query.shape[:3], dtype=torch.float32)


def _gradients(_: Tensor, query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> list[Tensor]:
    gradients = [_like_heads(each, each.shape[3]) for each in (query, key, value)]
    if rest[-1]:
        gradients.append(query.new_empty((*query.shape[:3], key.shape[2]), dtype=rest[2].dtype))
    return gradients


def _keywords(mask: Tensor | None, seed: Tensor, *options: Any) -> dict[str, Any]:
    named = dict(zip(("dropout", "causal", "scale"), options, strict=True))
    return {"mask": mask, "seed": int(seed), "threads": torch.get_num_threads(), **named}


def _forward(query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    output, log_sum_exp = _outputs(query, key, value)
    ops.attention(query, key, value, out=output, log_sum_exp=log_sum_exp, **_keywords(*rest))
    return output, log_sum_exp


def _backward(*arguments: Any) -> list[Tensor]:
    gradients = _gradients(*arguments)
    out = dict(zip(("query", "key", "value", "mask"), gradients, strict=False))
    keywords = {"output": arguments[4], "log_sum_exp": arguments[5], **_keywords(*arguments[6:-1])}
    gradient, query, key, value = arguments[:4]
    ops.attention_backward(gradient, query, key, value, out=out, **keywords)
    return gradients


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    query, key, value, mask, seed, *ctx.options = inputs
    ctx.save_for_backward(query, key, value, *output, mask, seed)
    ctx.mark_non_differentiable(output[1])


def _differentiate(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    wants_mask = ctx.needs_input_grad[3]
    saved = ctx.saved_tensors
    parts = torch.ops.treadle.attention_backward(gradient, *saved, *ctx.options, wants_mask)
    of_mask = parts[3].sum_to_size(saved[5].shape) if wants_mask else None
    return *parts[:3], of_mask, None, None, None, None


def _draw_seed() -> Tensor:
    return torch.empty((), dtype=torch.int64, device="cpu").random_()


_TENSORS = "Tensor query, Tensor key, Tensor value"
_OPTIONS = "Tensor? mask, Tensor seed, float dropout, bool causal, float? scale"
_library = torch.library.Library("treadle", "FRAGMENT")
_library.define("draw_seed() -> Tensor", tags=[torch.Tag.nondeterministic_seeded])
_library.define(f"attention({_TENSORS}, {_OPTIONS}) -> (Tensor, Tensor)")
_library.define(
    f"attention_backward(Tensor output_gradient, {_TENSORS}, Tensor output, Tensor log_sum_exp,"
    f" {_OPTIONS}, bool of_mask) -> Tensor[]"
)
for _name, _real, _fake in (
    ("draw_seed", _draw_seed, lambda: torch.empty((), dtype=torch.int64, device="cpu")),
    ("attention", _forward, _outputs),
    ("attention_backward", _backward, _gradients),
):
    _library.impl(_name, _real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"treadle::{_name}", _fake, lib=_library)
torch.library.register_autograd(NAME, _differentiate, setup_context=_save, lib=_library)
draw_seed = torch.ops.treadle.draw_seed.default
