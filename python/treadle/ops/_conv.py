from collections.abc import Mapping
from typing import TypedDict, Unpack

from numpy.typing import DTypeLike

from treadle import _native
from treadle._native import PackedConv
from treadle.ops._arrays import (
    Activation,
    Array,
    Quantize,
    Sizes,
    allocator,
    choose_math,
    common_type,
    parse_type,
)
from treadle.ops._gradients import by_name, gradient_targets


class _Options(TypedDict, total=False):
    stride: Sizes
    dilation: Sizes
    padding: Sizes
    padding_end: Sizes
    output_padding: Sizes
    groups: int
    transposed: bool
    winograd: bool


def conv(
    input: Array,
    weight: Array | PackedConv,
    bias: Array | None = None,
    *,
    activation: Activation = None,
    residual: Array | None = None,
    preactivation: Array | None = None,
    out: Array | None = None,
    fast_math: bool = False,
    threads: int | None = None,
    **options: Unpack[_Options],
) -> Array:
    """Returns `activation(convolution(input, weight) + bias + residual)`, as PyTorch defines it.

    Args:
        input: Of shape [batch, in_channels, ...], with one to three spatial axes.
        weight: Of shape [out_channels, in_channels / groups, ...], or if transposed
            [in_channels, out_channels / groups, ...]. Or the result of `pack_conv`, which brings
            its own `bias`, `activation`, `fast_math` and options.
        bias: Of shape [out_channels].
        options: `stride`, `dilation`, `padding`, `output_padding`, `groups` and `transposed`, as in
            PyTorch. `padding_end` is the padding after each axis, where it differs.
            `winograd=False` rules out Winograd's algorithm.

    The other arguments are those of `linear`.
    """
    if type(weight) is PackedConv:
        if bias is not None or activation is not None or fast_math or options:
            names = ", ".join(["bias", "activation", *options])
            raise ValueError(f"weight is packed, so {names} and fast_math belong to pack_conv")
        target = allocator(weight._output_type) if out is None else out
        return _native.packed_conv(input, weight, residual, preactivation, target, threads)
    data_type = common_type(input=input, weight=weight)
    form, math = _form(options), choose_math(data_type, fast_math)
    target = allocator(data_type) if out is None else out
    return _native.conv(
        input, weight, bias, form, activation, math, residual, preactivation, target, threads
    )


def pack_conv(
    weight: Array,
    bias: Array | None = None,
    *,
    activation: Activation = None,
    dtype: DTypeLike | None = None,
    quantize: Quantize = None,
    fast_math: bool = False,
    threads: int | None = None,
    **options: Unpack[_Options],
) -> PackedConv:
    """Copies a convolution's weights into the order that the kernels read, for any input size.

    `dtype` and `quantize` are as in `pack_linear`. The other arguments are those of `conv`.
    """
    data_type = common_type(weight=weight) if dtype is None else parse_type(dtype)
    math = choose_math(data_type, fast_math)
    return _native.pack_conv(
        weight, bias, _form(options), activation, math, data_type, quantize, threads
    )


def conv_backward(
    output_gradient: Array,
    input: Array,
    weight: Array,
    *,
    activation: Activation = None,
    preactivation: Array | None = None,
    out: Mapping[str, Array | None] | None = None,
    accumulate: bool = False,
    fast_math: bool = False,
    threads: int | None = None,
    **options: Unpack[_Options],
) -> dict[str, Array]:
    """Returns the gradients of `conv`, by name: "input", "weight" and "bias".

    The options are those of the forward call. The other arguments are those of `linear_backward`.
    """
    targets = gradient_targets(output_gradient, input, weight, out, accumulate)
    gradients = _native.conv_backward(
        output_gradient,
        input,
        weight,
        _form(options),
        activation,
        choose_math(common_type(input=input, weight=weight), fast_math),
        preactivation,
        targets,
        accumulate,
        threads,
    )
    return by_name(gradients)


def _form(options: _Options) -> tuple[object, ...]:
    form: dict[str, object] = {
        "stride": 1,
        "dilation": 1,
        "padding": 0,
        "padding_end": options.get("padding", 0),
        "output_padding": 0,
        "groups": 1,
        "transposed": False,
        "winograd": True,
    }
    for name in options:
        if name not in form:
            raise TypeError(f"{name} is no option of a convolution, expected {', '.join(form)}")
    return tuple({**form, **options}.values())
