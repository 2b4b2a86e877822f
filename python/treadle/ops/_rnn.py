import operator
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from treadle import _native
from treadle._native import DataType, PackedRnn
from treadle.ops._arrays import (
    Array,
    Quantize,
    allocator,
    choose_math,
    common_type,
    parse_seed,
    parse_type,
)

Cell: TypeAlias = Literal["lstm", "gru", "tanh", "relu"]
Weights: TypeAlias = Sequence[Sequence[Array]]
# An array, or an LSTM's pair of them.
State: TypeAlias = Any

_new_f32 = allocator(DataType.f32)


def rnn(
    input: Array,
    weights: Weights | PackedRnn,
    state: State | None = None,
    *,
    cell: Cell | None = None,
    bidirectional: bool = False,
    lengths: Iterable[int] | None = None,
    dropout: float = 0.0,
    seed: int = 0,
    workspace: bytearray | None = None,
    out: Array | None = None,
    fast_math: bool = False,
    threads: int | None = None,
) -> tuple[Array, State]:
    """Returns the output of recurrent layers, and their final state in float32.

    Args:
        input: Of shape [steps, batch, input_size], or [steps, input_size] for one sequence.
        weights: For each direction of each layer: the input and hidden weights, then both biases
            or none, then an LSTM's projection if it has one. Or the result of `pack_rnn`, which
            brings its own `cell`, `bidirectional` and `fast_math`.
        state: Of shape [layers * directions, batch, size], and zeros by default. An LSTM's is a
            pair: the hidden state and the cell state.
        cell: "lstm", "gru", "tanh" or "relu".
        lengths: Of each sequence. Padding is never read, and its output is zero.
        dropout: The share of values to zero between layers. `seed` decides which.
        workspace: Grows to fit, and is filled with all that `rnn_backward` needs.

    The other keywords are those of `linear`.
    """
    is_lstm = weights._is_lstm if isinstance(weights, PackedRnn) else cell == "lstm"
    inputs = (input, *_split(state, is_lstm, "state"))
    extras = _extras(lengths, dropout, seed)
    targets = (_new_f32, _new_f32 if is_lstm else None, _resizer(workspace))
    if isinstance(weights, PackedRnn):
        if cell is not None or bidirectional or fast_math:
            raise ValueError(
                "weights are packed, so cell, bidirectional and fast_math belong to pack_rnn"
            )
        target = allocator(weights._output_type) if out is None else out
        results = _native.packed_rnn(inputs, weights, (target, *targets), False, extras, threads)
    else:
        flat, layout = _flatten(weights, cell, bidirectional)
        data_type = common_type(input=input, weights=flat[0])
        target = allocator(data_type) if out is None else out
        math = choose_math(data_type, fast_math)
        results = _native.rnn(
            inputs, flat, layout, math, (target, *targets), False, extras, threads
        )
    return results[0], _join(results[1:], is_lstm)


def pack_rnn(
    weights: Weights,
    *,
    cell: Cell,
    bidirectional: bool = False,
    dtype: DTypeLike | None = None,
    quantize: Quantize = None,
    fast_math: bool = False,
    threads: int | None = None,
) -> PackedRnn:
    """Copies the weights into the order that the kernels read, for any length and batch.

    `dtype` and `quantize` are as in `pack_linear`. The other arguments are those of `rnn`.
    """
    flat, layout = _flatten(weights, cell, bidirectional)
    data_type = common_type(weights=flat[0]) if dtype is None else parse_type(dtype)
    return _native.pack_rnn(
        flat, layout, choose_math(data_type, fast_math), data_type, quantize, threads
    )


def rnn_backward(
    output_gradient: Array,
    workspace: bytearray,
    weights: Weights,
    state_gradient: State | None = None,
    *,
    cell: Cell,
    bidirectional: bool = False,
    lengths: Iterable[int] | None = None,
    fast_math: bool = False,
    threads: int | None = None,
) -> dict[str, Any]:
    """Returns the float32 gradients of `rnn`, by name: "input", "state" and "weights".

    Args:
        output_gradient: Of the shape of the forward output.
        workspace: As `rnn` filled it. It stays intact.
        state_gradient: Of the final state, and zeros by default.

    The other arguments are those of the forward call.
    """
    flat, layout = _flatten(weights, cell, bidirectional)
    is_lstm = cell == "lstm"
    data_type = common_type(output_gradient=output_gradient, weights=flat[0])
    of_input, *others = _native.rnn_backward(
        (output_gradient, *_split(state_gradient, is_lstm, "state_gradient")),
        output_gradient,
        workspace,
        flat,
        layout,
        choose_math(data_type, fast_math),
        data_type,
        (_new_f32, _new_f32, _new_f32 if is_lstm else None, *[_new_f32] * len(flat)),
        False,
        _extras(lengths, 0.0, 0),
        threads,
    )
    of_weights = iter(others[-len(flat) :])
    return {
        "input": of_input,
        "state": _join(others, is_lstm),
        "weights": [list(islice(of_weights, len(group))) for group in weights],
    }


def _flatten(
    weights: Weights, cell: Cell | None, bidirectional: bool
) -> tuple[list[Array], tuple[str, int, bool]]:
    if not isinstance(cell, str):
        raise TypeError(f"cell is {cell!r}, expected 'lstm', 'gru', 'tanh' or 'relu'")
    if not all(isinstance(group, list | tuple) for group in weights):
        raise TypeError("weights holds an array, expected a list for each direction of each layer")
    sizes = sorted({len(group) for group in weights})
    if len(sizes) != 1 or sizes[0] == 0:
        raise ValueError(f"weights has lists of {sizes} arrays, expected one size from 2 to 5")
    return [array for group in weights for array in group], (cell, sizes[0], bool(bidirectional))


def _split(state: State | None, is_lstm: bool, name: str) -> tuple[Array | None, Array | None]:
    if state is None or not is_lstm:
        return state, None
    if not isinstance(state, list | tuple) or len(state) != 2:
        raise TypeError(f"{name} is {type(state).__name__}, expected an LSTM's (hidden, cell)")
    return state[0], state[1]


def _join(states: Sequence[Array], is_lstm: bool) -> State:
    return (states[0], states[1]) if is_lstm else states[0]


def _extras(
    lengths: Iterable[int] | None, dropout: float, seed: int
) -> tuple[list[int], tuple[()], float, int]:
    counts = [] if lengths is None else np.fromiter(map(operator.index, lengths), np.int64).tolist()
    return counts, (), float(dropout), parse_seed(seed)


def _resizer(workspace: bytearray | None) -> object:
    """A function that gives the workspace its size."""
    if workspace is None:
        return None
    if not isinstance(workspace, bytearray):
        raise TypeError(f"workspace is {type(workspace).__name__}, expected a bytearray")

    def resize(size: int) -> bytearray:
        # It only grows, so that a call that is then refused loses nothing.
        workspace.extend(bytes(max(size - len(workspace), 0)))
        return workspace

    return resize
