from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from treadle._torch.frozen import can_freeze
from treadle._torch.internals import parameter
from treadle._torch.linear import linear, packed_weights
from treadle._torch.precision import result_type
from treadle.nn._layer import Layer


class _LinearLayer(Layer):
    _treadle_transposed = False

    def _treadle_forward(self, input: Tensor) -> Any:
        weight, bias = parameter(self, "weight"), parameter(self, "bias")
        freeze = self._treadle_freeze and can_freeze((weight, bias))
        return linear.run(
            (input, weight, bias), None, self._treadle_fast_math, freeze, self._treadle_transposed
        )

    def _treadle_pack(self) -> None:
        # Merely reading a parametrized weight can change state, as spectral norm's does.
        if parametrize.is_parametrized(self):
            return
        weights = (parameter(self, "weight"), parameter(self, "bias"))
        if can_freeze(weights) and (dtype := result_type(weights, None)) is not None:
            packed_weights(*weights, dtype, self._treadle_fast_math, self._treadle_transposed)


class Linear(_LinearLayer, nn.Linear):
    """`torch.nn.Linear`, run by Treadle on the CPU in float32 and bfloat16."""

    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            output = nn.functional.linear(input, self.weight, self.bias)
        else:
            output = self._treadle_forward(input)
        return output


class TransposedLinear(_LinearLayer):
    """Takes the place of transformers' `Conv1D`, whose weight is [in, out]."""

    _treadle_transposed = True
    weight: Tensor
    bias: Tensor

    def forward(self, x: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            output = nn.functional.linear(x, self.weight.t(), self.bias)
        else:
            output = self._treadle_forward(x)
        return output
