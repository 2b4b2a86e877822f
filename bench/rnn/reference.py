"""The right answers in f64, by NumPy alone, so that the C++ suites need no PyTorch."""

from collections.abc import Mapping, Sequence

import numpy as np

from bench.contest import Case
from bench.rnn.network import Network, Weights
from treadle._bench.contenders import Array, Entry

_ROWS_AT_ONCE = 512
"""Of the input's product: enough to be quick, and few enough to take little memory."""


def forward_case(
    network: Network, ours: Entry, rivals: Mapping[str, Entry], *, in_bf16: bool = False
) -> Case:
    weight_bytes = network.weight_count * (2 if in_bf16 else 4)
    return Case(ours, rivals, answers(network), network.flops, weight_bytes, in_bf16)


def answers(network: Network) -> list[Array]:
    """The output, then the final states."""
    sizes = network.sizes
    lengths = np.full(sizes.batch, sizes.steps) if network.lengths is None else network.lengths
    real = np.arange(sizes.steps)[:, None] < lengths
    values = network.input
    states = [state.astype(np.float64) for state in network.states]
    for layer, directions in enumerate(network.weights):
        outputs = []
        for direction, weights in enumerate(directions):
            order = slice(None, None, -1 if direction else 1)
            own = [state[layer * sizes.directions + direction] for state in states]
            outputs.append(_sweep(weights, values[order], real[order], own)[order])
        values = np.concatenate(outputs, axis=2)
    return [values, *states]


def _sweep(given: Weights, inputs: Array, real: Array, states: Sequence[Array]) -> Array:
    """Updates `states` in place, at the steps that are `real`."""
    weights = Weights(*(tensor.astype(np.float64) for tensor in given.tensors))
    steps, batch, features = inputs.shape
    output = np.zeros((steps, *states[0].shape))
    chunk = max(1, _ROWS_AT_ONCE // batch)
    for first in range(0, steps, chunk):
        rows = inputs[first : first + chunk].reshape(-1, features)
        products = rows @ weights.input_weight.T + weights.input_bias
        for step, from_input in enumerate(np.split(products, len(rows) // batch), start=first):
            updated = _step(weights, from_input, *states)
            for target, value in zip((output[step], *states), (updated[0], *updated), strict=True):
                np.copyto(target, value, where=real[step, :, None])
    return output


def _step(
    weights: Weights, from_input: Array, hidden: Array, cell: Array | None = None
) -> list[Array]:
    from_hidden = hidden @ weights.hidden_weight.T + weights.hidden_bias
    if cell is None:
        units = hidden.shape[1]
        reset, update = np.hsplit(_sigmoid((from_input + from_hidden)[:, :-units]), 2)
        candidate = np.tanh(from_input[:, -units:] + reset * from_hidden[:, -units:])
        return [candidate + update * (hidden - candidate)]
    admit, forget, candidate, emit = np.hsplit(from_input + from_hidden, 4)
    new_cell = _sigmoid(forget) * cell + _sigmoid(admit) * np.tanh(candidate)
    emitted = _sigmoid(emit) * np.tanh(new_cell)
    return [emitted if weights.projection is None else emitted @ weights.projection.T, new_cell]


def _sigmoid(values: Array) -> Array:
    result: Array = 1 / (1 + np.exp(-values))
    return result
