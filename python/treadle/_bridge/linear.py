"""`treadle::linear` and its gradients. With `transposed`, the weight is stored as [in, out]."""

from math import prod
from typing import Any

import torch
from torch import Tensor, get_num_threads

from treadle import _native
from treadle._bridge import frozen
from treadle._bridge.layer_gradients import wanted_types, with_gaps
from treadle._bridge.precision import DATA_TYPES, cast, choose_math
from treadle._bridge.routing import (
    ALLOCATORS,
    Operator,
    Tensors,
    any_requires_grad,
    for_each_quantize,
)


def packed_weights(
    weights: Tensors,
    dtype: torch.dtype,
    fast_math: bool | None,
    transposed: bool,
    quantize: str | None,
) -> _native.PackedLinear | None:
    math = choose_math(dtype, fast_math, "matmul", quantize)
    return frozen.packed(_pack, weights, (math, dtype, transposed, quantize))


def _pack(
    weights: tuple[Tensor, Tensor | None],
    math: _native.Math,
    dtype: torch.dtype,
    transposed: bool,
    quantize: str | None,
) -> _native.PackedLinear:
    weight, bias = weights
    matrix = weight.t() if transposed else weight
    return _native.pack_linear(
        matrix, bias, None, math, DATA_TYPES[dtype], quantize, get_num_threads()
    )


def _forward(
    quantize: str | None,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    dtype: torch.dtype,
    fast_math: bool | None,
    freeze: bool,
    transposed: bool,
) -> Any:
    target, threads = ALLOCATORS[dtype], get_num_threads()
    if freeze and not any_requires_grad((weight, bias)):
        packed = packed_weights((weight, bias), dtype, fast_math, transposed, quantize)
        if packed is not None:
            return _native.packed_linear(input, packed, None, None, target, threads)
    matrix = weight.t() if transposed else weight
    math = choose_math(dtype, fast_math, "matmul")
    return _native.linear(input, matrix, bias, None, math, None, None, target, threads)


def _reference_forward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    dtype: torch.dtype | None = None,
    fast_math: bool | None = None,
    freeze: bool = False,
    transposed: bool = False,
) -> Tensor:
    matrix = cast(weight.t() if transposed else weight, dtype)
    offsets = None if bias is None else cast(bias, dtype)
    return torch.nn.functional.linear(cast(input, dtype), matrix, offsets)


def _backward(
    output_gradient: Tensor,
    input: Tensor | None,
    weight: Tensor | None,
    dtype: torch.dtype,
    fast_math: bool | None,
    transposed: bool,
    input_type: torch.dtype | None,
    weight_type: torch.dtype | None,
    bias_type: torch.dtype | None,
) -> list[Tensor]:
    targets: list[Any] = [
        None if wanted is None else ALLOCATORS[wanted]
        for wanted in (input_type, weight_type, bias_type, None)
    ]
    if transposed:
        weight = None if weight is None else weight.t()
        if (allocate := targets[1]) is not None:
            targets[1] = lambda rows, columns: allocate(columns, rows).t()
    math, threads = choose_math(dtype, fast_math, "matmul"), get_num_threads()
    of_input, of_weight, of_bias, _ = _native.linear_backward(
        output_gradient, input, weight, None, math, None, tuple(targets), False, threads
    )
    if transposed and of_weight is not None:
        of_weight = of_weight.t()
    return [gradient for gradient in (of_input, of_weight, of_bias) if gradient is not None]


def _reference_backward(
    output_gradient: Tensor,
    input: Tensor | None,
    weight: Tensor | None,
    dtype: torch.dtype | None,
    fast_math: bool | None,
    transposed: bool,
    input_type: torch.dtype | None,
    weight_type: torch.dtype | None,
    bias_type: torch.dtype | None,
) -> list[Tensor]:
    gradients = []
    rows = _as_rows(output_gradient)
    if weight is not None and input_type is not None:
        matrix = cast(weight.t() if transposed else weight, dtype)
        gradients.append((output_gradient @ matrix).to(input_type))
    if input is not None and weight_type is not None:
        inputs = cast(_as_rows(input), dtype)
        gradients.append((inputs.t() @ rows if transposed else rows.t() @ inputs).to(weight_type))
    if bias_type is not None:
        gradients.append(rows.sum(0, dtype=bias_type))
    return gradients


def _as_rows(tensor: Tensor) -> Tensor:
    return tensor.reshape(prod(tensor.shape[:-1]), tensor.shape[-1])


def _merge_rows(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensors:
    """Rows with no common stride need a copy. Made here, it serves the backward pass too.

    As in PyTorch, the caller may then overwrite the input.
    """
    if input.dim() > 2 and input.layout is torch.strided and not input.is_contiguous():
        input = input if input.is_nested else _as_rows(input).view(input.shape)
    return input, weight, bias


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    input, weight, bias, _, fast_math, _, transposed = inputs
    # Each factor is needed only for the other's gradient.
    ctx.save_for_backward(
        input if weight.requires_grad else None, weight if input.requires_grad else None
    )
    ctx.options = (output.dtype, fast_math, transposed)
    ctx.types = wanted_types((input, weight, bias))


def _gradients(ctx: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
    tensors = (output_gradient, *ctx.saved_tensors)
    gradients = linear_backward.run(tensors, *ctx.options, *ctx.types)
    return *with_gaps(gradients, ctx.types), None, None, None, None


linears = for_each_quantize(
    "linear(Tensor input, Tensor weight, Tensor? bias=None, ScalarType? dtype=None,"
    " bool? fast_math=None, bool freeze=False, bool transposed=False) -> Tensor",
    _forward,
    _reference_forward,
    prepare=_merge_rows,
    save=_save,
    backward=_gradients,
)
linear = linears[None]

# Returns those of the gradients of input, weight and bias whose type is given.
linear_backward = Operator(
    "linear_backward(Tensor output_gradient, Tensor? input, Tensor? weight, ScalarType? dtype,"
    " bool? fast_math, bool transposed, ScalarType? input_type, ScalarType? weight_type,"
    " ScalarType? bias_type) -> Tensor[]",
    _backward,
    _reference_backward,
)
