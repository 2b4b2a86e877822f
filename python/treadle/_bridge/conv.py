"""`treadle::conv` and its gradients, on batches. A list of one size stands for every axis."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, get_num_threads

from treadle import _native
from treadle._bridge import frozen
from treadle._bridge.layer_gradients import wanted_types, with_gaps
from treadle._bridge.memory_format import IMAGE_ALLOCATORS, gives_channels_last, in_format
from treadle._bridge.precision import DATA_TYPES, cast, choose_math
from treadle._bridge.routing import (
    ALLOCATORS,
    Operator,
    Tensors,
    any_requires_grad,
    for_each_quantize,
)

# The last arguments of both ops, which the extension takes as one tuple.
Form = tuple[Any, ...]
_FORM = (
    "int[1] stride, int[1] dilation, int[1] padding, int[1] padding_end, SymInt[1] output_padding,"
    " int groups, bool transposed, bool winograd"
)


def packed_weights(
    weights: Tensors, dtype: torch.dtype, fast_math: bool | None, form: Form, quantize: str | None
) -> _native.PackedConv | None:
    # The dispatcher turns a module's tuples into lists, which would not compare equal.
    form = tuple([tuple(part) if type(part) is list else part for part in form])
    math = choose_math(dtype, fast_math, "conv", quantize)
    return frozen.packed(_pack, weights, (math, dtype, form, quantize))


def _pack(
    weights: tuple[Tensor, Tensor | None],
    math: _native.Math,
    dtype: torch.dtype,
    form: Form,
    quantize: str | None,
) -> _native.PackedConv:
    return _native.pack_conv(
        *weights, form, None, math, DATA_TYPES[dtype], quantize, get_num_threads()
    )


def frozen_forward(
    tensors: tuple[Tensor, Tensor], packed: _native.PackedConv, _: _native.Allocator, threads: int
) -> Any:
    """The kernel for `frozen.run_directly`, from the input and the weight."""
    input, weight = tensors
    return _native.frozen_conv(input, packed, _allocator(input, weight, weight.dtype), threads)


def _allocator(input: Tensor, weight: Tensor, dtype: torch.dtype) -> _native.Allocator:
    if not (input.numel() and weight.numel()):
        raise _native.Error("PyTorch has its own rules for empty convolutions")
    return IMAGE_ALLOCATORS[gives_channels_last(input, weight)][dtype]


def _forward(
    quantize: str | None,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    dtype: torch.dtype,
    fast_math: bool | None,
    freeze: bool,
    *form: Any,
) -> Any:
    target, threads = _allocator(input, weight, dtype), get_num_threads()
    if freeze and not any_requires_grad((weight, bias)):
        packed = packed_weights((weight, bias), dtype, fast_math, form, quantize)
        if packed is not None:
            return _native.packed_conv(input, packed, None, None, target, threads)
    math = choose_math(dtype, fast_math, "conv")
    return _native.conv(input, weight, bias, form, None, math, None, None, target, threads)


def _reference_forward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    dtype: torch.dtype | None,
    fast_math: bool | None,
    freeze: bool,
    *form: Any,
) -> Tensor:
    options, extra = _symmetric(form, weight)
    images, transposed = cast(input, dtype), form[6]
    offsets = None if bias is None else cast(bias, dtype)
    images = images if transposed else _extend(images, extra, 1)
    output = torch.convolution(images, cast(weight, dtype), offsets, *options)
    output = _extend(output, extra, -1) if transposed else output
    return in_format(output, gives_channels_last(input, weight))


def _backward(
    output_gradient: Tensor,
    input: Tensor | None,
    weight: Tensor,
    dtype: torch.dtype,
    fast_math: bool | None,
    input_size: Sequence[int],
    channels_last: bool,
    input_type: torch.dtype | None,
    weight_type: torch.dtype | None,
    bias_type: torch.dtype | None,
    *form: Any,
) -> list[Tensor]:
    math, allocators = choose_math(dtype, fast_math, "conv"), IMAGE_ALLOCATORS[channels_last]
    targets = (
        None if input_type is None else allocators[input_type](*input_size),
        None if weight_type is None else allocators[weight_type],
        None if bias_type is None else ALLOCATORS[bias_type],
        None,
    )
    gradients = _native.conv_backward(
        output_gradient, input, weight, form, None, math, None, targets, False, get_num_threads()
    )
    return [gradient for gradient in gradients if gradient is not None]


def _reference_backward(
    output_gradient: Tensor,
    input: Tensor | None,
    weight: Tensor,
    dtype: torch.dtype | None,
    fast_math: bool | None,
    input_size: Sequence[int],
    channels_last: bool,
    input_type: torch.dtype | None,
    weight_type: torch.dtype | None,
    bias_type: torch.dtype | None,
    *form: Any,
) -> list[Tensor]:
    options, extra = _symmetric(form, weight)
    filters, transposed = cast(weight, dtype), form[6]
    images = filters.new_zeros(input_size) if input is None else cast(input, dtype)
    incoming = _extend(output_gradient, extra, 1) if transposed else output_gradient
    images = images if transposed else _extend(images, extra, 1)
    wanted = [input_type is not None, weight_type is not None, False]
    of_input, of_weight, _ = torch.ops.aten.convolution_backward(
        incoming, images, filters, None, *options, wanted
    )
    gradients = []
    if input_type is not None:
        of_input = of_input if transposed else _extend(of_input, extra, -1)
        gradients.append(in_format(of_input.to(input_type), channels_last))
    if weight_type is not None:
        gradients.append(in_format(of_weight.to(weight_type), channels_last))
    if bias_type is not None:
        gradients.append(output_gradient.sum((0, *range(2, weight.dim())), dtype=bias_type))
    return gradients


def _symmetric(form: Form, weight: Tensor) -> tuple[tuple[Any, ...], list[int]]:
    """The options of `torch.convolution`, and in `pad`'s order any padding that it cannot take."""
    axes = weight.dim() - 2
    stride, dilation, padding, padding_end, output_padding = (
        per_axis(sizes, axes) for sizes in form[:5]
    )
    extra: list[int] = []
    if padding != padding_end:
        extra = [
            size for ends in zip(padding[::-1], padding_end[::-1], strict=True) for size in ends
        ]
        padding = [0] * axes
    return (stride, padding, dilation, form[6], output_padding, form[5]), extra


def per_axis(sizes: int | Sequence[int], axes: int) -> list[int]:
    """A single size stands for every axis."""
    listed = list(sizes) if isinstance(sizes, Sequence) else [sizes]
    return listed * axes if len(listed) == 1 else listed


def _extend(images: Tensor, extra: list[int], sign: int) -> Tensor:
    """Pads with zeros, or with a negative sign cuts that much off."""
    return torch.constant_pad_nd(images, [sign * size for size in extra]) if extra else images


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    input, weight, bias, _, fast_math, _, *ctx.form = inputs
    ctx.save_for_backward(input if weight.requires_grad else None, weight)
    ctx.options = (output.dtype, fast_math, input.shape, gives_channels_last(input, weight))
    ctx.types = wanted_types((input, weight, bias))


def _gradients(ctx: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
    tensors = (output_gradient, *ctx.saved_tensors)
    gradients = conv_backward.run(tensors, *ctx.options, *ctx.types, *ctx.form)
    return *with_gaps(gradients, ctx.types), None, None, None, *[None] * len(ctx.form)


convs = for_each_quantize(
    "conv(Tensor input, Tensor weight, Tensor? bias, ScalarType? dtype, bool? fast_math,"
    f" bool freeze, {_FORM}) -> Tensor",
    _forward,
    _reference_forward,
    contiguous=False,
    save=_save,
    backward=_gradients,
)
conv = convs[None]

# Returns those of the gradients of input, weight and bias whose type is given.
conv_backward = Operator(
    "conv_backward(Tensor output_gradient, Tensor? input, Tensor weight, ScalarType? dtype,"
    " bool? fast_math, SymInt[] input_size, bool channels_last, ScalarType? input_type,"
    f" ScalarType? weight_type, ScalarType? bias_type, {_FORM}) -> Tensor[]",
    _backward,
    _reference_backward,
    contiguous=False,
)
