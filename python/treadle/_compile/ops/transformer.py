"""Attention, and the layers of `torch.nn` that come as one operator in eval mode."""

import math
from typing import Any

import torch

from treadle._compile import attention_op
from treadle._compile.builder import Builder
from treadle._compile.errors import require
from treadle._compile.ops.checks import require_fixed, require_same_type
from treadle._compile.ops.norms import layer_norm, reduce
from treadle._compile.ops.products import linear, matmul
from treadle._compile.registry import translates
from treadle._compile.values import Value

_KEY_PADDING = 1  # PyTorch's type for a mask that is [batch, keys].


def attention_attributes(
    b: Builder, query: Value, scale: float | None, causal: bool, dropout: float
) -> tuple[Any, ...]:
    """Of attention in training."""
    return b.math_request(query.dtype, "matmul"), scale, causal, dropout


def _training_attention(b: Builder, *arguments: Any) -> list[Value]:
    *tensors, dropout, causal, scale = arguments
    spec = attention_attributes(b, tensors[0], scale, causal, dropout)
    return b.add_many("training_attention", spec, tensors, b.result)


translates(attention_op.NAME)(_training_attention)


def _attend(
    b: Builder, parts: list[Value], mask: Value | None, scale: float | None, causal: bool
) -> Value:
    query, _, value = parts
    # Quantising magnifies a change in the last bit, so attention then cuts keys at fixed places.
    attributes = b.math_request(query.dtype, "attention"), scale, causal, b.quantize is not None
    return b.add("attention", attributes, [*parts, mask], (*query.shape[:-1], value.shape[-1]))


@translates("_scaled_dot_product_flash_attention_for_cpu")
def _attention(b: Builder, query: Value, key: Value, value: Value, *options: Any) -> list[Value]:
    dropout, causal, mask, scale = options
    require(dropout == 0, "it has dropout")
    require_same_type(
        query, key, value, None if mask is None or mask.dtype is torch.float32 else mask
    )
    if b.uses_extra_results:
        return _training_attention(b, query, key, value, mask, None, 0.0, causal, scale)
    return [_attend(b, [query, key, value], mask, scale, causal)]


def _heads(b: Builder, sources: list[Value], heads: int, weight: Value, bias: Value) -> list[Value]:
    """The queries, keys and values, as [batch, heads, positions, size]."""
    require(sources[0].rank == 3, "its input is not a batch of sequences")
    require_fixed(width := weight.shape[1])
    if sources[0].node is sources[1].node is sources[2].node:
        merged = linear(b, sources[0], weight, bias)
        parts = [b.slice(merged, -1, at * width, width) for at in range(3)]
    else:
        parts = [
            linear(b, x, b.slice(weight, 0, at * width, width), b.slice(bias, 0, at * width, width))
            for at, x in enumerate(sources)
        ]
    split = [b.reshape(part, (*part.shape[:2], heads, width // heads)) for part in parts]
    return [b.transpose(part, 1, 2) for part in split]


def _additive(b: Builder, mask: Value | None, kind: int | None) -> Value | None:
    """A float mask is added to the scores, as documented and as in training.

    PyTorch's own kernels for these operators read it as bools.
    """
    if mask is None:
        return None
    result = mask if mask.dtype.is_floating_point else b.apply("select", mask, -math.inf, 0)
    if kind == _KEY_PADDING and mask.rank == 2:
        return b.reshape(result, (mask.shape[0], 1, 1, mask.shape[1]))
    return result


def _project(b: Builder, heads: Value, weight: Value, bias: Value) -> Value:
    batch, _, positions, _ = heads.shape
    merged = b.reshape(b.transpose(heads, 1, 2), (batch, positions, weight.shape[1]))
    return linear(b, merged, weight, bias)


@translates("_native_multi_head_attention")
def _multi_head_attention(b: Builder, *arguments: Any) -> list[Value]:
    *sources, _, heads, weight, bias = arguments[:7]
    out_weight, out_bias, mask, gives_weights, averages, mask_kind = arguments[7:]
    require_same_type(*sources, weight, bias, out_weight, out_bias)
    parts, mask = _heads(b, sources, heads, weight, bias), _additive(b, mask, mask_kind)
    if not gives_weights:
        return [_project(b, _attend(b, parts, mask, None, False), out_weight, out_bias)]
    query, key, value = parts
    scores = matmul(b, query, b.transpose(key), (*query.shape[:3], key.shape[2]), is_partial=True)
    scores = b.apply("multiply", scores, 1 / math.sqrt(query.shape[-1]))
    scores = scores if mask is None else b.apply("add", scores, mask)
    weights = b.add("softmax", (False, False), [b.cast(scores, query.dtype)], scores.shape)
    output = _project(b, matmul(b, weights, value, query.shape), out_weight, out_bias)
    if averages:
        weights = b.reshape(reduce(b, weights, [1], True), b.result[1].shape)
    return [output, weights]


@translates("_transformer_encoder_layer_fwd")
def _encoder_layer(b: Builder, x: Value, _: int, heads: int, *arguments: Any) -> Value:
    weight, bias, out_weight, out_bias, uses_gelu, norm_first, epsilon = arguments[:7]
    first_norm, second_norm = arguments[7:9], arguments[9:11]
    expansion, contraction = arguments[11:13], arguments[13:15]
    mask = _additive(b, *arguments[15:])
    require_same_type(x, weight, bias, out_weight, out_bias, *expansion, *contraction)

    def attend(x: Value) -> Value:
        attended = _attend(b, _heads(b, [x, x, x], heads, weight, bias), mask, None, False)
        return _project(b, attended, out_weight, out_bias)

    def feed_forward(x: Value) -> Value:
        wide = b.activate("gelu" if uses_gelu else "relu", linear(b, x, *expansion))
        return linear(b, b.cast(wide, x.dtype), *contraction)

    for block, (gain, shift) in ((attend, first_norm), (feed_forward, second_norm)):
        change = block(layer_norm(b, x, 1, gain, shift, epsilon) if norm_first else x)
        x = b.cast(b.apply("add", change, x), x.dtype)
        x = x if norm_first else layer_norm(b, x, 1, gain, shift, epsilon)
    return x
