"""Treadle and oneDNN on prepared weights, each called in a C++ loop."""

import ctypes
import functools
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from bench import arrays, native
from bench.rnn.network import Network, Weights, reorder_gates
from treadle._bench import contenders
from treadle._bench.contenders import Array, Contender, Entry
from treadle._bench.rnn_sizes import Sizes

_ONEDNN_GRU_GATES = (1, 0, 2)
_ONEDNN_LSTM_GATES = (0, 1, 2, 3)

_WeightData = ctypes.c_void_p * 5


class _Call(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("layers", "directions", "steps", "batch")),
        *((name, ctypes.c_int64) for name in ("input_size", "hidden_size", "projection_size")),
        *((name, ctypes.c_void_p) for name in ("input", "output")),
        *((name, ctypes.c_void_p * 2) for name in ("initial_states", "final_states")),
        ("lengths", ctypes.c_void_p),
        ("weights", ctypes.POINTER(_WeightData)),
        *((name, ctypes.c_bool) for name in ("gru", "bf16")),
    )


class _Chain:
    """The argument of a native job: calls that each feed the next, with results of their own."""

    def __init__(self, network: Network, *, bf16: bool = False) -> None:
        self._network = network
        self._values = arrays.to_bf16(network.input) if bf16 else network.input
        self._final_states = [arrays.blank(state.shape) for state in network.states]
        self._calls: list[_Call] = []
        self._alive: list[Array] = []

    def append(self, layers: range, weights: Sequence[Sequence[Array]]) -> None:
        sizes, lengths = self._network.sizes, self._network.lengths
        source, self._values = self._values, arrays.blank(sizes.output_shape, self._values.dtype)
        first = layers.start * sizes.directions
        call = _Call(
            len(layers),
            sizes.directions,
            *source.shape,
            sizes.hidden_size,
            sizes.projection_size,
            *self._addresses([source, self._values]),
            self._addresses(state[first] for state in self._network.states),
            self._addresses(state[first] for state in self._final_states),
            None if lengths is None else lengths.ctypes.data,
            (_WeightData * len(weights))(
                *(_WeightData(*self._addresses(each)) for each in weights)
            ),
            sizes.gru,
            source.dtype == np.uint16,
        )
        self._calls.append(call)
        self._as_parameter_ = (_Call * len(self._calls))(*self._calls)

    def answers(self) -> list[Array]:
        return [arrays.to_f32(self._values), *self._final_states]

    def _addresses(self, tensors: Iterable[Array]) -> tuple[int, ...]:
        kept = list(tensors)
        self._alive += kept
        return tuple(tensor.ctypes.data for tensor in kept)


def treadle(network: Network, *, bf16: bool = False) -> Entry:
    def typed(weights: Weights) -> list[Array]:
        return [
            arrays.to_bf16(tensor) if bf16 and tensor.ndim == 2 else tensor
            for tensor in weights.tensors
        ]

    def enter(_threads: int) -> list[Contender]:
        chain = _Chain(network, bf16=bf16)
        weights = [typed(each) for layer in network.weights for each in layer]
        chain.append(range(network.sizes.layers), weights)
        return [Contender(native.Job(native.treadle(), "bench_rnn", chain).loop, chain.answers)]

    return enter


def onednn(network: Network) -> Entry:
    def way(groups: Sequence[range]) -> Contender:
        chain = _Chain(network)
        for layers in groups:
            chain.append(layers, [_stack_for_onednn(network, layers)])
        job = native.Job(native.onednn(), "bench_onednn_rnn", chain, ctypes.c_size_t(len(groups)))
        return Contender(job.loop, chain.answers, job.detail)

    def enter(_threads: int) -> list[Contender]:
        return contenders.possible(
            functools.partial(way, each) for each in groupings(network.sizes)
        )

    return enter


def groupings(sizes: Sizes) -> list[list[range]]:
    """One primitive for each layer, and then as few as can express PyTorch's stack.

    oneDNN stacks only layers of one input width, and keeps the directions apart until the last.
    """
    ways = [[range(layer, layer + 1) for layer in range(sizes.layers)]]
    cuts = [0, sizes.layers] if sizes.input_size == sizes.width else [0, 1, sizes.layers]
    if sizes.directions == 1 and len(cuts) <= sizes.layers:
        ways.append(list(itertools.starmap(range, itertools.pairwise(cuts))))
    return ways


def _stack_for_onednn(network: Network, layers: range) -> list[Array]:
    converted = [
        _convert_for_onednn(weights, gru=network.sizes.gru).tensors
        for layer in layers
        for weights in network.weights[layer]
    ]
    return [
        np.stack(tensors, out=arrays.blank((len(tensors), *tensors[0].shape)))
        for tensors in zip(*converted, strict=True)
    ]


def _convert_for_onednn(weights: Weights, *, gru: bool) -> Weights:
    order = _ONEDNN_GRU_GATES if gru else _ONEDNN_LSTM_GATES
    bias = reorder_gates(weights.input_bias + weights.hidden_bias, order)
    if gru:  # The reset gate scales the candidate's hidden bias, so that one stays apart.
        units = len(bias) // 3
        parts = bias[:-units], weights.input_bias[-units:], weights.hidden_bias[-units:]
        bias = np.concatenate(parts)
    return Weights(
        reorder_gates(weights.input_weight, order).T,
        reorder_gates(weights.hidden_weight, order).T,
        bias,
        bias,
        None if weights.projection is None else weights.projection.T,
    )
