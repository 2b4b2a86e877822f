from typing import Any

from torch import Tensor, nn

from treadle._bridge.frozen import run_directly
from treadle._bridge.internals import cell_weights
from treadle._bridge.rnn_form import Layout
from treadle._native import frozen_cell
from treadle.nn._recurrent import Recurrent, split_state


class _Cell(Recurrent):
    _treadle_one_step = True
    _treadle_kind: str | None = None

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        weights, layout = self._treadle_weights()
        if self._treadle_freeze:
            fast_math, quantize = self._treadle_fast_math, self._treadle_quantize
            state = run_directly(
                frozen_cell, (input, hx), weights, fast_math, "rnn", layout, quantize
            )
            if state is not None:
                return state
        inputs = split_state(input, hx, layout[0])
        if inputs is not None and isinstance(input, Tensor) and 1 <= input.dim() <= 2:
            results = self._treadle_run(inputs, weights, layout)
            if results is not None:
                return (results[0], results[1]) if layout[0] == "lstm" else results[0]
        return self._treadle_stock_forward(input, hx)

    def _treadle_weights(self) -> tuple[tuple[Tensor, ...], Layout]:
        weights = cell_weights(self)
        if weights[2] is None and weights[3] is None:
            weights = weights[:2]
        kind: Any = self._treadle_kind or self.nonlinearity
        return weights, (kind, len(weights), False)


class LSTMCell(_Cell, nn.LSTMCell):
    """`torch.nn.LSTMCell`, run by Treadle on the CPU."""

    _treadle_kind = "lstm"


class GRUCell(_Cell, nn.GRUCell):
    """`torch.nn.GRUCell`, run by Treadle on the CPU."""

    _treadle_kind = "gru"


class RNNCell(_Cell, nn.RNNCell):
    """`torch.nn.RNNCell`, run by Treadle on the CPU."""
