"""The operators of backward graphs."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch

from treadle._compile import attention_op, joint_ops
from treadle._compile.builder import Builder
from treadle._compile.errors import require
from treadle._compile.ops.checks import require_fixed, require_same_type
from treadle._compile.ops.elementwise import elementwise
from treadle._compile.ops.images import even_window, pool_attributes
from treadle._compile.ops.norms import check_norm_types, norm_attributes, reduce
from treadle._compile.ops.products import conv_attributes
from treadle._compile.ops.transformer import attention_attributes
from treadle._compile.registry import translates
from treadle._compile.values import Symbolic, Value, rounded
from treadle._native import NormKind, PadMode, PoolKind


def _register_activation(name: str) -> None:
    elementwise(f"{name}_backward")(lambda b, gradient, x: b.through_activation(name, gradient, x))


for _name in ("silu", "hardswish", "hardsigmoid"):
    _register_activation(_name)


@elementwise("threshold_backward")
def _threshold(b: Builder, gradient: Value, x: Value, threshold: float) -> Value:
    require(threshold == 0, "its threshold is not zero")
    return b.through_activation("relu", gradient, x)


@elementwise("hardtanh_backward")
def _clamp(b: Builder, gradient: Value, x: Value, low: float, high: float) -> Value:
    require(low <= high, "its bounds are not in order")
    return b.through_activation(("clamp", rounded(low), rounded(high)), gradient, x)


@elementwise("gelu_backward")
def _gelu(b: Builder, gradient: Value, x: Value, approximation: str) -> Value:
    return b.through_activation("gelu_tanh" if approximation == "tanh" else "gelu", gradient, x)


@elementwise("leaky_relu_backward")
def _leaky_relu(b: Builder, gradient: Value, x: Value, slope: float, is_result: bool) -> Value:
    require(slope >= 0 or not is_result, "its slope is negative")
    return b.through_activation(("leaky_relu", rounded(slope)), gradient, x)


@elementwise("tanh_backward")
def _tanh(b: Builder, gradient: Value, y: Value) -> Value:
    return b.apply("multiply", gradient, b.apply("subtract", 1, b.apply("multiply", y, y)))


@elementwise("sigmoid_backward")
def _sigmoid(b: Builder, gradient: Value, y: Value) -> Value:
    return b.apply("multiply", b.apply("multiply", gradient, b.apply("subtract", 1, y)), y)


@elementwise("native_dropout_backward")
def _dropout(b: Builder, x: Value, mask: Value, scale: float) -> Value:
    return b.apply("multiply", b.apply("multiply", x, mask), scale)


def _register_softmax(name: str, logarithm: bool) -> None:
    @translates(name)
    def softmax(b: Builder, gradient: Value, y: Value, axis: int, _: torch.dtype) -> Value:
        require(y.rank, "its tensor has no axes")
        require_same_type(gradient, y)
        rows = [b.transpose(each, axis, -1) for each in (gradient, y)]
        result = b.add("softmax.gradient", (logarithm, False), rows, rows[1].shape, b.result.dtype)
        return b.transpose(result, axis, -1)


_register_softmax("_softmax_backward_data", False)
_register_softmax("_log_softmax_backward_data", True)


def _norm(
    b: Builder,
    spec: tuple[Any, ...],
    gradient: Value,
    x: Value,
    weight: Value | None,
    statistics: Sequence[Value],
) -> list[Value | None]:
    """The gradients of the input, the weight and the bias, in the traced shapes."""
    check_norm_types(x, weight)
    features = x.shape[1:2]
    kinds = [Value((part or x).dtype, features) for part in b.result[1:]]
    inputs = [gradient, x, weight and b.reshape(weight, features), None, *statistics]
    made = b.add_many("training_norm.gradient", spec, inputs, [Value(x.dtype, x.shape), *kinds])
    return [part and b.reshape(each, part.shape) for each, part in zip(made, b.result, strict=True)]


@translates("native_layer_norm_backward", symbols=True)
def _layer_norm(b: Builder, gradient: Value, x: Value, shape: Any, *rest: Any) -> Any:
    *statistics, weight, _, _ = rest
    gradient, x = (b.as_rows(each, len(shape)) for each in (gradient, x))
    statistics = [b.reshape(each, x.shape[:1]) for each in statistics]
    return _norm(b, norm_attributes(NormKind.layer), gradient, x, weight, statistics)


@translates("native_group_norm_backward", symbols=True)
def _group_norm(b: Builder, gradient: Value, x: Value, *rest: Any) -> Any:
    *statistics, weight, _, _, _, groups, _ = rest
    require_fixed(groups)
    require(x.rank <= 5, "it has more than three spatial axes")
    return _norm(b, norm_attributes(NormKind.group, groups=groups), gradient, x, weight, statistics)


@translates("native_batch_norm_backward")
def _batch_norm(b: Builder, gradient: Value, x: Value, weight: Value | None, *rest: Any) -> Any:
    running_mean, running_variance, *statistics, trains, epsilon, _ = rest
    require(x.rank <= 5, "it has more than three spatial axes")
    if not trains:
        deviation = b.apply("sqrt", b.apply("add", running_variance, epsilon))
        statistics = [running_mean, b.apply("divide", 1, deviation)]
    spec = norm_attributes(NormKind.batch, uses_running_statistics=not trains)
    return _norm(b, spec, gradient, x, weight, statistics)


@translates(joint_ops.NORMALIZE)
def _normalize(b: Builder, x: Value, *parameters: Value | None) -> Value:
    return b.add("batch_norm", (0.0, True), [x, *parameters])


@translates("convolution_backward")
def _convolution(b: Builder, gradient: Value, x: Value, weight: Value, *rest: Any) -> Any:
    _, stride, padding, dilation, transposed, output_padding, groups, wanted = rest
    require_same_type(gradient, x, weight)
    lists = stride, dilation, padding, padding, output_padding if transposed else [0]
    spec = conv_attributes(b, gradient.dtype, None, weight, lists, groups, transposed, True)
    results: list[Value | None] = [None] * 3
    if wanted[0]:
        results[0] = b.add("conv.input_gradient", spec, [gradient, weight], x.shape)
    if wanted[1]:
        results[1] = b.add("conv.gradient", spec, [gradient, x], weight.shape)
    if wanted[2]:
        sums = reduce(b, gradient, [0, *range(2, gradient.rank)], False)
        results[2] = b.reshape(sums, gradient.shape[1:2])
    return results


def _pool(b: Builder, axes: int, spec: Any, gradient: Value, indices: Value | None = None) -> Value:
    batch = (1,) * (axes + 2 - gradient.rank)
    inputs = [each and b.reshape(each, (*batch, *each.shape)) for each in (gradient, indices)]
    return b.reshape(
        b.add("pool.gradient", spec, inputs, (*batch, *b.result.shape)), b.result.shape
    )


def _register_pools(axes: int) -> None:
    @translates(f"max_pool{axes}d_with_indices_backward")
    def maximum(b: Builder, gradient: Value, _: Value, *options: Any) -> Value:
        kernel, stride, padding, dilation, ceil_mode, indices = options
        spec = pool_attributes(axes, PoolKind.max, (kernel, stride, dilation, padding), ceil_mode)
        return _pool(b, axes, spec, gradient, indices)

    @translates(f"avg_pool{axes}d_backward")
    def average(b: Builder, gradient: Value, _: Value, *options: Any) -> Value:
        kernel, stride, padding, ceil_mode, counts_padding, divisor = options
        require(divisor is None, "it has a divisor of its own")
        window: Any = kernel, stride, [], padding
        spec = pool_attributes(axes, PoolKind.average, window, ceil_mode, counts_padding)
        return _pool(b, axes, spec, gradient)

    @translates(f"_adaptive_avg_pool{axes}d_backward")
    def adaptive_average(b: Builder, gradient: Value, x: Value) -> Value:
        window = even_window(x, gradient.shape[-axes:])
        return _pool(b, axes, pool_attributes(axes, PoolKind.average, window), gradient)


_register_pools(2)
_register_pools(3)


@translates("embedding_dense_backward", symbols=True)
def _embedding(b: Builder, gradient: Value, indices: Value, _: Any, *options: Any) -> Value:
    padding_index, scales_by_frequency = options
    require_fixed(padding_index)
    require(not scales_by_frequency, "it scales by frequency")
    b.check(gradient)
    inputs = [b.as_rows(gradient), b.reshape(indices, [prod(indices.shape)])]
    return b.add("embedding_gradient", [None if padding_index < 0 else padding_index], inputs)


def _pad_with_zeros(b: Builder, gradient: Value, axis: int, start: Any) -> Value:
    """Zeros, but for a slice."""
    axis %= gradient.rank
    start, size = start or 0, b.result.shape[axis]
    require(not isinstance(start, Symbolic), "its start varies from call to call")
    if start < 0:
        require_fixed(size)
        start = max(size + start, 0)
    before = [start if each == axis else 0 for each in range(gradient.rank)]
    return b.add("pad", (before, PadMode.constant, 0.0), [gradient])


@translates("slice_backward", symbols=True)
def _slice(b: Builder, gradient: Value, _: Any, axis: int, start: Any, *rest: Any) -> Value:
    require(rest[-1] == 1, "it has a step")
    return (
        gradient if gradient.shape == b.result.shape else _pad_with_zeros(b, gradient, axis, start)
    )


@translates("select_backward", symbols=True)
def _select(b: Builder, gradient: Value, _: Any, axis: int, index: Any) -> Value:
    shape = list(b.result.shape)
    shape[axis] = 1
    return _pad_with_zeros(b, b.reshape(gradient, shape), axis, index)


@translates(f"{attention_op.NAME}_backward")
def _attention(b: Builder, *arguments: Any) -> Any:
    *tensors, dropout, causal, scale, _ = arguments
    spec = attention_attributes(b, tensors[1], scale, causal, dropout)
    return b.add_many("training_attention.gradient", spec, tensors, b.result)


@translates("_scaled_dot_product_flash_attention_for_cpu_backward")
def _flash_attention(b: Builder, *arguments: Any) -> Any:
    *tensors, dropout, causal, mask, scale = arguments
    require(dropout == 0, "it has dropout")
    return _attention(b, *tensors, mask, None, 0.0, causal, scale, False)
