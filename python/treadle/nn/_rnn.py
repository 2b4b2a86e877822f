from typing import Any

from torch import Tensor, nn
from torch.compiler import is_compiling
from torch.nn.utils.rnn import PackedSequence

from treadle._bridge.dynamo import admit_to_dynamo
from treadle._bridge.frozen import run_directly
from treadle._bridge.internals import recurrent_weights
from treadle._bridge.rnn_form import Layout
from treadle._native import frozen_rnn
from treadle.nn._recurrent import Inputs, Recurrent, split_state

_KINDS = {"LSTM": "lstm", "GRU": "gru", "RNN_TANH": "tanh", "RNN_RELU": "relu"}


class _RNNBase(Recurrent, nn.RNNBase):
    _treadle_one_step = False

    def forward(self, input: Any, hx: Any = None) -> Any:
        weights, layout = self._treadle_weights()
        dropout = self.dropout if self.training and self.num_layers > 1 else 0.0
        if self._treadle_freeze and not dropout:
            kernel = _frozen_batch_first if self.batch_first else frozen_rnn
            pair = run_directly(
                kernel,
                (input, hx),
                weights,
                self._treadle_fast_math,
                "rnn",
                layout,
                self._treadle_quantize,
            )
            if pair is not None:
                return pair
        inputs = split_state(input, hx, layout[0])
        results: list[Any] | None = None
        if inputs is None:
            pass
        elif isinstance(input, PackedSequence):
            results = self._treadle_run_packed(input, inputs, weights, layout, dropout)
        elif isinstance(input, Tensor) and 2 <= (rank := input.dim()) <= 3 and input.numel() > 0:
            transposed = rank == 3 and self.batch_first
            if transposed:
                inputs = input.transpose(0, 1), inputs[1], inputs[2]
            results = self._treadle_run(inputs, weights, layout, None, dropout)
            if transposed and results is not None:
                results = [results[0].transpose(0, 1), *results[1:]]
        if results is None:
            return self._treadle_stock_forward(input, hx)
        return results[0], (results[1], results[2]) if layout[0] == "lstm" else results[1]

    def _treadle_weights(self) -> tuple[tuple[Tensor, ...], Layout]:
        group_size = (4 if self.bias else 2) + (self.proj_size > 0)
        return recurrent_weights(self), (_KINDS[self.mode], group_size, bool(self.bidirectional))

    def _treadle_run_packed(
        self,
        sequence: PackedSequence,
        inputs: Inputs,
        weights: tuple[Tensor, ...],
        layout: Layout,
        dropout: float,
    ) -> list[Any] | None:
        data, batch_sizes, sorted_indices, unsorted_indices = sequence
        _, hidden, cell = inputs
        if hidden is not None:
            # The stock LSTM skips this check for packed sequences, and sorting would hide a fault.
            if not is_compiling():
                state: Any = hidden if cell is None else (hidden, cell)
                self.check_forward_args(data, state, batch_sizes)
            hidden, cell = _reorder(hidden, sorted_indices), _reorder(cell, sorted_indices)
        results = self._treadle_run((data, hidden, cell), weights, layout, batch_sizes, dropout)
        if results is None:
            return None
        output = PackedSequence(results[0], batch_sizes, sorted_indices, unsorted_indices)
        states = results[1 : 3 if layout[0] == "lstm" else 2]
        return [output, *(_reorder(state, unsorted_indices) for state in states)]


def _frozen_batch_first(arguments: tuple[Any, Any], *rest: Any) -> Any:
    input, state = arguments
    if type(input) is not Tensor or input.is_nested or input.dim() != 3:
        return frozen_rnn(arguments, *rest)
    pair = frozen_rnn((input.transpose(0, 1), state), *rest)
    return pair and (pair[0].transpose(0, 1), pair[1])


def _reorder(state: Tensor | None, order: Tensor | None) -> Tensor | None:
    return state if state is None or order is None else state.index_select(1, order)


class LSTM(_RNNBase, nn.LSTM):
    """`torch.nn.LSTM`, run by Treadle on the CPU."""


class GRU(_RNNBase, nn.GRU):
    """`torch.nn.GRU`, run by Treadle on the CPU."""


class RNN(_RNNBase, nn.RNN):
    """`torch.nn.RNN`, run by Treadle on the CPU."""


admit_to_dynamo(lambda _, module: isinstance(module, _RNNBase))
