"""Products, convolutions and recurrent layers: PyTorch's, and those of Treadle's own modules."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from treadle._bridge.conv import per_axis
from treadle._bridge.rnn_form import Form
from treadle._compile.builder import Builder
from treadle._compile.errors import require
from treadle._compile.formulas import size_of
from treadle._compile.ops.checks import require_fixed, require_same_type
from treadle._compile.ops.elementwise import scaled
from treadle._compile.registry import translates
from treadle._compile.values import Value

aten = torch.ops.aten


def _sums_type(dtype: torch.dtype, is_partial: bool) -> torch.dtype:
    """A product that is only a part of PyTorch's operator may lie outside float16's range."""
    return torch.float32 if is_partial and dtype is torch.float16 else dtype


def matmul(
    b: Builder,
    left: Value,
    right: Value,
    shape: Any,
    fast_math: Any = None,
    *,
    is_partial: bool = False,
) -> Value:
    dtype = left.dtype if isinstance(b.result, list) else b.result.dtype
    math = b.math_request(dtype, "matmul", fast_math)
    return b.add("matmul", [math], [left, right], shape, _sums_type(dtype, is_partial))


def linear(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    dtype: torch.dtype | None = None,
    fast_math: bool | None = None,
    *,
    is_partial: bool = False,
) -> Value:
    """On the last axis of `x`. The weight is [out, in]."""
    require_fixed(*weight.shape)
    rows, dtype = b.as_rows(x), dtype or x.dtype
    maths, shape = b.math_and_quantize(dtype, "matmul", fast_math), (rows.shape[0], weight.shape[0])
    product = b.add("linear", maths, [rows, weight, bias], shape, _sums_type(dtype, is_partial))
    return b.reshape(product, (*x.shape[:-1], shape[1]))


@translates("mm")
def _product(b: Builder, left: Value, right: Value, *, is_partial: bool = False) -> Value:
    require_same_type(left, right)
    if right.is_fixed:
        return linear(b, left, b.transpose(right), None, is_partial=is_partial)
    return matmul(b, left, right, b.result.shape, is_partial=is_partial)


@translates("bmm")
def _batched_product(b: Builder, left: Value, right: Value, *, is_partial: bool = False) -> Value:
    require_same_type(left, right)
    if left.shape[2] == 1:  # A sum starts from zero, and so is never -0.
        sums = b.apply("add", b.apply("multiply", left, right), 0)
        return b.cast(sums, _sums_type(b.result.dtype, is_partial))
    # A Linear whose rows have no common stride comes as a product with its weight repeated.
    source = right.node
    while source is not None and source.target in (aten.view.default, aten.expand.default):
        source = source.all_input_nodes[0]
        shape = tuple(map(size_of, source.meta["val"].shape))
        if shape[-2:] != right.shape[1:]:
            break
        if len(shape) == 2 and (weight := Value(right.dtype, shape, source)).is_fixed:
            return linear(b, left, b.transpose(weight), None, is_partial=is_partial)
    return matmul(b, left, right, b.result.shape, is_partial=is_partial)


@translates("addmm", "baddbmm")
def _biased_product(
    b: Builder, bias: Value, left: Value, right: Value, beta: float, alpha: float
) -> Value:
    require_same_type(bias, left, right)
    pairs = zip(reversed(bias.shape), reversed(b.result.shape), strict=False)
    fits = bias.rank <= left.rank and all(size in (1, wanted) for size, wanted in pairs)
    require(fits and b.result.shape[:-1] == left.shape[:-1], "its bias has the wrong shape")
    require(alpha != 0, "its product is multiplied by zero")
    if beta == alpha == 1 and bias.shape == right.shape[1:] and right.rank == 2 and right.is_fixed:
        return linear(b, left, b.transpose(right), bias)
    multiply = _product if left.rank == 2 else _batched_product
    result = scaled(b, multiply(b, left, right, is_partial=True), alpha)
    if beta != 0:
        result = b.apply("add", result, scaled(b, bias, beta))
    return b.cast(result, b.result.dtype)


def _check_types(dtype: torch.dtype | None, *operands: Value | None) -> None:
    """Treadle's own operators cast their operands only if they are given a type."""
    if dtype is None:
        require_same_type(*operands)


@translates("treadle::matmul")
def _own_product(
    b: Builder, left: Value, right: Value, dtype: Any, fast_math: bool | None
) -> Value:
    _check_types(dtype, left, right)
    return matmul(b, left, right, b.result.shape, fast_math)


@translates("treadle::linear")
def _own_linear(b: Builder, x: Value, weight: Value, bias: Value | None, *options: Any) -> Value:
    dtype, fast_math, freeze, transposed = options
    _check_types(dtype, x, weight, bias)
    require(weight.rank == 2 and (bias is None or bias.rank == 1), "its weights have other axes")
    b.frozen += [weight, bias] if freeze else []
    matrix = b.transpose(weight) if transposed else weight
    require(bias is None or bias.shape == matrix.shape[:1], "its bias is broadcast")
    return linear(b, x, matrix, bias, b.result.dtype, fast_math)


@translates("treadle::conv")
def _own_convolution(b: Builder, x: Value, weight: Value, bias: Value | None, *rest: Any) -> Value:
    dtype, fast_math, freeze, *lists, groups, transposed, winograd = rest
    _check_types(dtype, x, weight, bias)
    b.frozen += [weight, bias] if freeze else []
    form = lists, groups, transposed, winograd
    attributes = conv_attributes(b, b.result.dtype, fast_math, weight, *form)
    return b.add("conv", attributes, [x, weight, bias], dtype=b.result.dtype)


def conv_attributes(
    b: Builder, dtype: torch.dtype, fast_math: bool | None, weight: Value, *form: Any
) -> tuple[Any, ...]:
    lists, groups, transposed, winograd = form
    require_fixed(*weight.shape)
    outputs, per_group, *kernel = weight.shape
    channels = (per_group * groups, outputs)[:: -1 if transposed else 1]
    return (
        *b.math_and_quantize(dtype, "conv", fast_math),
        *(*channels, kernel, *(per_axis(sizes, len(kernel)) for sizes in lists)),
        *(groups, transposed, winograd and b.options.winograd),
    )


def _fits_output_padding(*lists: Sequence[int]) -> bool:
    """Of the stride, the dilation and the output padding. Fake tensors do not check this."""
    axes = zip(*(per_axis(sizes, max(map(len, lists))) for sizes in lists), strict=True)
    return all(padding < max(stride, dilation) for stride, dilation, padding in axes)


@translates("convolution")
def _convolution(b: Builder, x: Value, weight: Value, bias: Value | None, *rest: Any) -> Value:
    stride, padding, dilation, transposed, output_padding, groups = rest
    require(
        _fits_output_padding(stride, dilation, output_padding), "its output padding is too large"
    )
    lists = stride, dilation, padding, padding, output_padding if transposed else [0]
    return _own_convolution(b, x, weight, bias, None, None, False, *lists, groups, transposed, True)  # type: ignore[no-any-return]


@translates("treadle::rnn")
def _recurrent(
    b: Builder, x: Value, hidden: Value, cell: Value, weights: Sequence[Value], *rest: Any
) -> list[Value]:
    dtype, freeze, keep, *options = rest
    _check_types(dtype, x, hidden, cell, *weights)
    form = Form(*options)
    require(form.batch_sizes is None, "its sequences are packed")
    require(form.seed is None and not keep, "it is being trained")
    require_fixed(*(size for weight in weights for size in weight.shape))
    b.frozen += weights if freeze else []

    def widened(shape: tuple[Any, ...]) -> tuple[Any, ...]:
        """With the axes of steps or layers, and of the batch, that it may lack."""
        shape = (1, *shape) if form.one_step else shape
        return shape if len(shape) == 3 else (shape[0], 1, shape[1])

    count, directions = form.group_size, 1 + form.bidirectional
    operands = [part and b.reshape(part, widened(part.shape)) for part in (x, hidden, cell)]
    groups: list[Value | None] = []
    for start in range(0, len(weights), count):
        group = weights[start : start + count]
        biases = group[2:4] if count >= 4 else (None, None)
        groups += [*group[:2], *biases, group[-1] if count % 2 else None]
    width = weights[1].shape[1]
    sizes = (weights[-1].shape[1], width) if count % 2 else (width, 0)
    attributes = (
        *b.math_and_quantize(dtype or x.dtype, "rnn", form.fast_math),
        *(form.kind, weights[0].shape[1], *sizes),
        *(len(weights) // count // directions, form.bidirectional),
    )
    results = [Value(part.dtype, widened(part.shape)) for part in b.result]
    # A cell's output is its hidden state, which it does not return again.
    unused = [Value(results[0].dtype, results[0].shape)] if form.one_step else []
    made = b.add_many("rnn", attributes, [*operands, *groups], [results[0], *unused, *results[1:]])
    results = [made[0], *made[1 + len(unused) :]]
    return [b.reshape(result, part.shape) for result, part in zip(results, b.result, strict=True)]


def _quantized(translate: Callable[..., Any], quantize: str) -> Callable[..., Any]:
    def quantized(b: Builder, *arguments: Any) -> Any:
        b.quantize = quantize
        return translate(b, *arguments)

    return quantized


for _quantize in ("int8", "int4"):
    translates(f"treadle::linear_{_quantize}")(_quantized(_own_linear, _quantize))
    translates(f"treadle::conv_{_quantize}")(_quantized(_own_convolution, _quantize))
    translates(f"treadle::rnn_{_quantize}")(_quantized(_recurrent, _quantize))
