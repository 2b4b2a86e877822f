from collections.abc import Mapping

from numpy.typing import DTypeLike

from treadle import _native
from treadle._native import PackedLinear
from treadle.ops._arrays import (
    Activation,
    Array,
    Quantize,
    allocator,
    choose_math,
    common_type,
    parse_type,
)
from treadle.ops._gradients import by_name, gradient_targets


def linear(
    input: Array,
    weight: Array | PackedLinear,
    bias: Array | None = None,
    *,
    activation: Activation = None,
    residual: Array | None = None,
    preactivation: Array | None = None,
    out: Array | None = None,
    fast_math: bool = False,
    threads: int | None = None,
) -> Array:
    """Returns `activation(input @ weight.T + bias + residual)`.

    Args:
        input: Of shape [..., in_features].
        weight: Of shape [out_features, in_features], or the result of `pack_linear`, which
            brings its own `bias`, `activation` and `fast_math`.
        bias: Of shape [out_features].
        activation: "relu", "gelu", "gelu_tanh", "silu", "tanh", "sigmoid", "hardswish",
            "hardsigmoid", "leaky_relu", ("leaky_relu", slope) or ("clamp", min, max).
        residual: Of the result's shape. It may be `out` itself.
        preactivation: Receives the value before the activation, for `linear_backward`.
        out: Receives the result, and is returned.
        fast_math: Lets float32 be multiplied in bfloat16, on a CPU with instructions for it.
        threads: The most threads to use. By default, all of OpenMP's.
    """
    if type(weight) is PackedLinear:
        if bias is not None or activation is not None or fast_math:
            raise ValueError(
                "weight is packed, so bias, activation and fast_math belong to pack_linear"
            )
        target = allocator(weight._output_type) if out is None else out
        return _native.packed_linear(input, weight, residual, preactivation, target, threads)
    data_type = common_type(input=input, weight=weight)
    math = choose_math(data_type, fast_math)
    target = allocator(data_type) if out is None else out
    return _native.linear(
        input, weight, bias, activation, math, residual, preactivation, target, threads
    )


def pack_linear(
    weight: Array,
    bias: Array | None = None,
    *,
    activation: Activation = None,
    dtype: DTypeLike | None = None,
    quantize: Quantize = None,
    fast_math: bool = False,
    threads: int | None = None,
) -> PackedLinear:
    """Copies a layer's weights into the order that the kernels read, for any number of rows.

    `dtype` is the type of the layer's arithmetic and results: "float32", "bfloat16" or "float16",
    and by default the weight's. With `quantize="int8"`, the layer multiplies in 8 bits, unless it
    would gain neither time nor memory: the result's `quantized` tells. With "int4", its weights
    take 4 bits, unless it has 30,000 outputs or more. The other arguments are those of `linear`.
    """
    data_type = common_type(weight=weight) if dtype is None else parse_type(dtype)
    math = choose_math(data_type, fast_math)
    return _native.pack_linear(weight, bias, activation, math, data_type, quantize, threads)


def linear_backward(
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
) -> dict[str, Array]:
    """Returns the gradients of `linear`, by name: "input", "weight" and "bias".

    Args:
        output_gradient: Of the shape of the forward result.
        preactivation: What `linear` wrote there. Needed with an activation.
        out: Names the gradients to compute, which may include "residual", and gives each an
            array to receive it, or None for a new one.
        accumulate: Adds to the weight's and the bias's arrays in `out`, rather than overwrites.

    The other arguments are those of the forward call.
    """
    targets = gradient_targets(output_gradient, input, weight, out, accumulate)
    gradients = _native.linear_backward(
        output_gradient,
        input,
        weight,
        activation,
        choose_math(common_type(input=input, weight=weight), fast_math),
        preactivation,
        targets,
        accumulate,
        threads,
    )
    return by_name(gradients)
