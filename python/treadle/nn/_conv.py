"""Convolutions. Whatever Treadle declines goes to the function that the stock module calls, which
is also the source of errors for bad arguments."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.jit import is_scripting

from treadle._bridge.conv import Form, convs, frozen_forward, packed_weights
from treadle._bridge.frozen import can_freeze, run_directly
from treadle._bridge.internals import edge_padding, weight_and_bias
from treadle.nn._layer import Packed, WeightAndBiasLayer


class _ConvLayer(WeightAndBiasLayer):
    _treadle_methods = ("forward", "_conv_forward")

    def _treadle_pack_as(
        self, weights: tuple[Tensor, Tensor | None], dtype: torch.dtype
    ) -> Packed | None:
        if (form := self._treadle_form(self.output_padding)) is None:
            return None
        return packed_weights(weights, dtype, self._treadle_fast_math, form, self._treadle_quantize)

    def _treadle_form(self: Any, output_padding: Any) -> Form | None:
        """None if PyTorch would refuse the padding."""
        start = end = self.padding
        if self.padding_mode != "zeros" or start == "valid":
            start = end = (0,) * len(self.kernel_size)
        elif isinstance(start, str):
            dilation, ones = self.dilation, (1,) * len(self.kernel_size)
            if start != "same" or self.stride != ones or not isinstance(dilation, tuple):
                return None
            totals = [
                step * (size - 1) for step, size in zip(dilation, self.kernel_size, strict=True)
            ]
            start = tuple([total // 2 for total in totals])
            end = tuple([total - total // 2 for total in totals])
        sizes = self.stride, self.dilation, start, end, output_padding
        return *sizes, self.groups, self.transposed, self._treadle_winograd

    def _treadle_run(
        self: Any, input: Any, weights: tuple[Tensor, Tensor | None], output_padding: Any
    ) -> Tensor | None:
        """None if the call is PyTorch's."""
        if not isinstance(input, Tensor) or input.layout is not torch.strided or input.is_nested:
            return None
        leading_axes = input.dim() - len(self.kernel_size)
        form = self._treadle_form(output_padding)
        if form is None or not 1 <= leading_axes <= 2:
            return None
        if self.padding_mode != "zeros":
            input = nn.functional.pad(input, edge_padding(self), self.padding_mode)
        batch = input if leading_axes == 2 else input.unsqueeze(0)
        freeze, fast_math = self._treadle_freeze, self._treadle_fast_math
        quantize = self._treadle_quantize
        output: Tensor | None = None
        if freeze:
            tensors = batch, weights[0]
            output = run_directly(
                frozen_forward, tensors, weights, fast_math, "conv", form, quantize
            )
        if output is None:
            freeze = freeze and can_freeze(weights)
            output = convs[quantize].try_run((batch, *weights), None, fast_math, freeze, *form)
        return output if output is None or leading_axes == 2 else output.squeeze(0)


class _Conv(_ConvLayer):
    def forward(self: Any, input: Tensor) -> Tensor:
        if is_scripting():
            output: Tensor = self._conv_forward(input, self.weight, self.bias)
        else:
            weights = weight_and_bias(self)
            own = self._treadle_run(input, weights, self.output_padding)
            output = self._conv_forward(input, weights[0], weights[1]) if own is None else own
        return output


class _ConvTranspose(_ConvLayer):
    def forward(self: Any, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        axes, stride, padding = len(self.kernel_size), self.stride, self.padding
        extra = self._output_padding(
            input, output_size, stride, padding, self.kernel_size, axes, self.dilation
        )
        weight, bias = self.weight, self.bias
        if not is_scripting():
            output: Tensor | None = self._treadle_run(input, (weight, bias), extra)
            if output is not None:
                return output
        options = (input, weight, bias, stride, padding, extra, self.groups, self.dilation)
        if axes == 1:
            return torch.conv_transpose1d(*options)
        return torch.conv_transpose2d(*options) if axes == 2 else torch.conv_transpose3d(*options)


class Conv1d(_Conv, nn.Conv1d):
    """`torch.nn.Conv1d`, run by Treadle on the CPU."""


class Conv2d(_Conv, nn.Conv2d):
    """`torch.nn.Conv2d`, run by Treadle on the CPU."""


class Conv3d(_Conv, nn.Conv3d):
    """`torch.nn.Conv3d`, run by Treadle on the CPU."""


class ConvTranspose1d(_ConvTranspose, nn.ConvTranspose1d):
    """`torch.nn.ConvTranspose1d`, run by Treadle on the CPU."""


class ConvTranspose2d(_ConvTranspose, nn.ConvTranspose2d):
    """`torch.nn.ConvTranspose2d`, run by Treadle on the CPU."""


class ConvTranspose3d(_ConvTranspose, nn.ConvTranspose3d):
    """`torch.nn.ConvTranspose3d`, run by Treadle on the CPU."""
