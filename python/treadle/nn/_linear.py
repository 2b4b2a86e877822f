from typing import Any

from torch import Tensor, nn
from torch.jit import is_scripting
from torch.nn.utils import parametrize

from treadle._torch.frozen import can_freeze
from treadle._torch.internals import named_tensors
from treadle._torch.linear import linear, packed_weights, run_if_packed
from treadle._torch.precision import result_type
from treadle.nn._layer import Layer

_NAMES = ("weight", "bias")


class _LinearLayer(Layer):
    _treadle_transposed = False

    def _treadle_forward(self, input: Tensor) -> Any:
        weights = named_tensors(self, _NAMES)
        fast_math, transposed = self._treadle_fast_math, self._treadle_transposed
        freeze = self._treadle_freeze
        if freeze and (output := run_if_packed(input, weights, fast_math, transposed)) is not None:
            return output
        freeze = freeze and can_freeze(weights)
        return linear.run((input, *weights), None, fast_math, freeze, transposed)

    def _treadle_pack(self) -> None:
        # Merely reading a parametrized weight can change state, as spectral norm's does.
        if parametrize.is_parametrized(self):
            return
        weights = named_tensors(self, _NAMES)
        if can_freeze(weights) and (dtype := result_type(weights, None)) is not None:
            packed_weights(weights, dtype, self._treadle_fast_math, self._treadle_transposed)


class Linear(_LinearLayer, nn.Linear):
    """`torch.nn.Linear`, run by Treadle on the CPU in float32 and bfloat16."""

    def forward(self, input: Tensor) -> Tensor:
        if is_scripting():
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
        if is_scripting():
            output = nn.functional.linear(x, self.weight.t(), self.bias)
        else:
            output = self._treadle_forward(x)
        return output
