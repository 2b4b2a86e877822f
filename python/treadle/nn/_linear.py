import functools
from typing import Any

import torch
from torch import Tensor, get_num_threads, nn
from torch.jit import is_scripting

from treadle._native import Error, packed_linear
from treadle._torch.frozen import can_freeze, find
from treadle._torch.internals import weight_and_bias
from treadle._torch.linear import linear, packed_weights
from treadle._torch.precision import choose_math
from treadle._torch.routing import ALLOCATORS, plain_inference_type
from treadle.nn._layer import WeightAndBiasLayer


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
        freeze = self._treadle_freeze
        if freeze and (dtype := plain_inference_type((input,), weights[0])) is not None:
            try:
                packed = find(weights, (choose_math(dtype, fast_math, "matmul"), dtype, transposed))
                if packed is not None:
                    target = ALLOCATORS[dtype]
                    return packed_linear(input, packed, None, None, target, get_num_threads())
            except Error:
                pass
        freeze = freeze and can_freeze(weights)
        return linear.run((input, *weights), None, fast_math, freeze, transposed)

    def _treadle_pack_as(self, weights: tuple[Tensor, Tensor | None], dtype: torch.dtype) -> None:
        packed_weights(weights, dtype, self._treadle_fast_math, self._treadle_transposed)


class Linear(_LinearLayer, nn.Linear):
    """`torch.nn.Linear`, run by Treadle on the CPU in float32 and bfloat16."""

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
