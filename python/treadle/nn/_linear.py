import functools
from typing import Any

import torch
from torch import Tensor, nn
from torch.jit import is_scripting

from treadle._bridge.frozen import can_freeze, run_directly
from treadle._bridge.internals import weight_and_bias
from treadle._bridge.linear import linears, packed_weights
from treadle._native import frozen_linear
from treadle.nn._layer import Packed, WeightAndBiasLayer


def _scripted_forward(self: Any, input: Tensor) -> Tensor:
    return nn.functional.linear(input, self.weight, self.bias)


class _LinearLayer(WeightAndBiasLayer):
    _treadle_transposed = False

    # TorchScript reads the source of the wrapped function. To ask `is_scripting` first would add a
    # twentieth to the time of a tiny call.
    @functools.wraps(_scripted_forward, assigned=())
    def _treadle_forward(self, input: Tensor) -> Any:
        weights = weight_and_bias(self)
        fast_math, transposed = self._treadle_fast_math, self._treadle_transposed
        freeze, quantize = self._treadle_freeze, self._treadle_quantize
        if freeze:
            output = run_directly(
                frozen_linear, input, weights, fast_math, "matmul", transposed, quantize
            )
            if output is not None:
                return output
        freeze = freeze and can_freeze(weights)
        return linears[quantize].run((input, *weights), None, fast_math, freeze, transposed)

    def _treadle_pack_as(
        self, weights: tuple[Tensor, Tensor | None], dtype: torch.dtype
    ) -> Packed | None:
        return packed_weights(
            weights,
            dtype,
            self._treadle_fast_math,
            self._treadle_transposed,
            self._treadle_quantize,
        )


class Linear(_LinearLayer, nn.Linear):
    """`torch.nn.Linear`, run by Treadle on the CPU."""

    forward = _LinearLayer._treadle_forward


class TransposedLinear(_LinearLayer):
    """Takes the place of transformers' `Conv1D`, whose weight is [in, out]."""

    _treadle_transposed = True
    weight: Tensor
    bias: Tensor

    def forward(self, x: Tensor) -> Tensor:
        if is_scripting():
            output = nn.functional.linear(x, self.weight.t(), self.bias)
        else:
            output = self._treadle_forward(x)
        return output
