"""Sets an int8 layer up on Treadle and in PyTorch, with the answers that both should give."""

import copy
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.ao import quantization
from torch.ao.nn import quantized

from treadle import _native
from treadle._bench import modules, torch_calls
from treadle._bench.contenders import Array, Contender
from treadle._bench.layers import Layer, MatmulSizes
from treadle._bench.timing import python_loop
from treadle._bench.torch_calls import Call

_ZERO_POINT = 128
_ONE_STEP = 1.01 / _ZERO_POINT
"""The reference may round a result the other way."""
_DYNAMIC_TOLERANCE = 0.1


class Contest(NamedTuple):
    ours: Contender
    theirs: Contender
    expected: Sequence[Array]
    tolerance: float


def on_floats(layer: Layer, threads: int) -> Contest:
    """Each side quantises by itself: `quantize="int8"`, against `quantize_dynamic`."""
    call = modules.seeded(layer)

    def way(module: nn.Module, **options: Any) -> Contender:
        return torch_calls.inference(lambda: Call(module, call.arguments), **options)(threads)[0]

    dynamic = quantization.quantize_dynamic(nn.ModuleList([call.module]))[0]
    return Contest(
        way(copy.deepcopy(call.module), optimized=True, quantize="int8"),
        way(dynamic, optimized=False),
        way(call.module, optimized=False).answers(),
        _DYNAMIC_TOLERANCE,
    )


@torch.no_grad()
def on_integers(layer: Layer, threads: int) -> Contest:
    """From u8 to u8, on s8 weights, as PyTorch's quantised modules run."""
    torch.set_num_threads(threads)
    call = modules.seeded(layer)
    if call.arguments[0].dim() > 2 and not isinstance(layer.sizes, MatmulSizes):
        call = modules.in_memory_format(call, channels_last=True)
    module: Any = call.module
    is_product = isinstance(layer.sizes, MatmulSizes)
    input = _quantized(call.arguments[0], torch.quint8)
    weight = _quantized(call.arguments[1] if is_product else module.weight, torch.qint8)
    if is_product:
        exact = module(input.dequantize(), weight.dequantize())
    else:
        module.weight.copy_(weight.dequantize())
        exact = module(input.dequantize())
    expected = _quantized(exact, torch.quint8)

    output = torch.empty_like(exact, dtype=torch.uint8).numpy()
    factors = (
        _like(call.arguments[0], input),
        _like(call.arguments[1] if is_product else module.weight, weight),
    )
    scales = np.array([weight.q_scale()], np.float32)
    of_input, of_output = ((each.q_scale(), _ZERO_POINT) for each in (input, expected))
    arrays = (*factors, scales, output, of_input, of_output)
    if is_product:
        ours = _native.integer_matmul(arrays)
        right = _quantized(call.arguments[1], torch.quint8)  # It takes two of one type.
        theirs = functools.partial(torch.ops.quantized.matmul, input, right, *of_output)
    else:
        ours = _treadle_call(module, arrays)
        theirs = functools.partial(_quantized_module(module, weight, of_output), input)
    return Contest(
        Contender(python_loop(functools.partial(ours, threads)), lambda: [_centred(output)]),
        Contender(python_loop(theirs), list),
        [_centred(expected.int_repr().numpy())],
        _ONE_STEP,
    )


def _quantized(values: Tensor, dtype: torch.dtype) -> Tensor:
    scale = max(float(values.abs().max()), math.ulp(1)) / 127
    zero_point = _ZERO_POINT if dtype is torch.quint8 else 0
    return torch.quantize_per_tensor(values.detach(), scale, zero_point, dtype)


def _like(values: Tensor, rounded: Tensor) -> Array:
    """The integers, in the layout of the values."""
    integers = rounded.int_repr()
    return torch.empty_like(values, dtype=integers.dtype).copy_(integers).numpy()


def _centred(integers: Array) -> Array:
    return integers.astype(np.float32) - _ZERO_POINT


def _treadle_call(module: Any, arrays: tuple[object, ...]) -> Callable[[int], None]:
    if isinstance(module, nn.Linear):
        return _native.integer_linear(arrays, module.bias)
    sizes = module.stride, module.dilation, module.padding, module.padding, module.output_padding
    form = *sizes, module.groups, module.transposed, False
    return _native.integer_conv(arrays, module.bias, form)


def _quantized_module(module: Any, weight: Tensor, of_output: tuple[float, int]) -> nn.Module:
    twin: Any
    if isinstance(module, nn.Linear):
        twin = quantized.Linear(module.in_features, module.out_features)
    else:
        names = ["stride", "padding", "dilation", "groups", *["output_padding"] * module.transposed]
        twin = getattr(quantized, type(module).__name__)(
            module.in_channels,
            module.out_channels,
            module.kernel_size,
            **{name: getattr(module, name) for name in names},
        )
    twin.set_weight_bias(weight, module.bias)
    twin.scale, twin.zero_point = of_output
    return twin  # type: ignore[no-any-return]
