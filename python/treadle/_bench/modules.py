"""Layers as PyTorch's modules and their arguments."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from treadle._bench import conv_sizes, functions, rnn_sizes
from treadle._bench.layers import Layer, LinearSizes, MatmulSizes
from treadle._bench.operations import Operation
from treadle._bench.torch_calls import Call


class Product(nn.Module):
    def __init__(self, multiply: Callable[[Tensor, Tensor], Tensor] = torch.matmul) -> None:
        super().__init__()
        self.multiply = multiply

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        return self.multiply(left, right)


def seeded(layer: Layer) -> Call:
    """In f32, with PyTorch's initial weights."""
    torch.manual_seed(0)
    match sizes := layer.sizes:
        case LinearSizes(rows, inputs, outputs):
            return Call(nn.Linear(inputs, outputs, layer.bias), (torch.randn(rows, inputs),))
        case MatmulSizes(shapes, transposed):
            factors = map(torch.randn, shapes)
            pairs = zip(factors, transposed, strict=True)
            return Call(Product(), tuple(x.mT.contiguous().mT if swap else x for x, swap in pairs))
        case rnn_sizes.Sizes():
            leading = sizes.layers * sizes.directions, sizes.batch
            hidden, cell = (torch.rand(*leading, size) for size in (sizes.width, sizes.hidden_size))
            sequence = torch.randn(sizes.steps, sizes.batch, sizes.input_size)
            return Call(rnn(sizes), (sequence, (hidden, cell) if sizes.cell == "lstm" else hidden))
        case Operation():
            return functions.seeded(sizes)
        case conv_sizes.Sizes():
            return conv(sizes, torch.randn(sizes.input_shape).movedim(-1, 1), bias=layer.bias)


def rnn(sizes: rnn_sizes.Sizes) -> nn.Module:
    shape = sizes.input_size, sizes.hidden_size, sizes.layers
    both = sizes.directions == 2
    if sizes.cell == "lstm":
        return nn.LSTM(*shape, bidirectional=both, proj_size=sizes.projection_size)
    if sizes.gru:
        return nn.GRU(*shape, bidirectional=both)
    return nn.RNN(*shape, nonlinearity=sizes.cell, bidirectional=both)


def conv(sizes: conv_sizes.Sizes, image: Tensor, *, bias: bool = True) -> Call:
    padding = sizes.each("padding")
    extra: dict[str, Any] = {}
    if sizes.transposed:
        # A module cannot cut more from the end than from the start, so it computes those outputs.
        extra["output_padding"] = [max(axis.padding - axis.padding_end, 0) for axis in sizes.axes]
    elif padding != sizes.each("padding_end"):
        # A module pads both ends alike, so this input comes padded.
        ends = [end for axis in reversed(sizes.axes) for end in (axis.padding, axis.padding_end)]
        image, padding = nn.functional.pad(image, ends), (0,) * len(padding)
    module = getattr(nn, f"Conv{'Transpose' * sizes.transposed}{len(sizes.axes)}d")(
        sizes.in_channels,
        sizes.out_channels,
        sizes.each("kernel"),
        sizes.each("stride"),
        padding,
        dilation=sizes.each("dilation"),
        groups=sizes.groups,
        bias=bias,
        **extra,
    )
    return Call(module, (image,))


def in_memory_format(call: Call, *, channels_last: bool) -> Call:
    """Its image and, in place, a convolution's weight."""

    def arranged(tensor: Tensor) -> Tensor:
        axis = -1 if channels_last else 1
        moved = tensor.detach().movedim(1, axis)
        return moved.clone(memory_format=torch.contiguous_format).movedim(axis, 1)

    if not isinstance(call.module, functions.Function):
        call.module.weight = nn.Parameter(arranged(call.module.get_parameter("weight")))
    return Call(call.module, tuple(map(arranged, call.arguments)))
