"""A recurrent problem's seeded tensors, in PyTorch's shapes and order of gates."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bench import arrays
from treadle._bench.contenders import Array
from treadle._bench.rnn_sizes import Sizes


@dataclass(frozen=True)
class Weights:
    """Of one direction of one layer."""

    input_weight: Array
    hidden_weight: Array
    input_bias: Array
    hidden_bias: Array
    projection: Array | None = None

    @property
    def tensors(self) -> list[Array]:
        """In the order of PyTorch's parameters."""
        return [tensor for tensor in vars(self).values() if tensor is not None]


@dataclass(frozen=True)
class Network:
    sizes: Sizes
    weights: Sequence[Sequence[Weights]]
    """By layer, then by direction."""
    input: Array
    states: Sequence[Array]
    """The initial hidden state and, of an LSTM, the initial cell state."""
    lengths: Array | None = None

    @property
    def parameters(self) -> list[Array]:
        return [tensor for layer in self.weights for each in layer for tensor in each.tensors]

    @property
    def weight_count(self) -> int:
        return sum(tensor.size for tensor in self.parameters if tensor.ndim == 2)

    @property
    def flops(self) -> float:
        rows = self.sizes.steps * self.sizes.batch if self.lengths is None else self.lengths.sum()
        return 2.0 * int(rows) * self.weight_count


def make_network(sizes: Sizes, *, exact_in_bf16: bool = False) -> Network:
    """The weights have PyTorch's initial range, and do not depend on steps or batch."""
    seeds = itertools.count()

    def tensor(shape: tuple[int, ...], bound: float = 1) -> Array:
        values = arrays.random(shape, next(seeds))
        values *= 2 * bound
        if exact_in_bf16:
            arrays.truncate_to_bf16(values)
        return values

    def direction(inputs: int) -> Weights:
        rows = sizes.gates * sizes.hidden_size
        shapes: list[tuple[int, ...]] = [(rows, inputs), (rows, sizes.width), (rows,), (rows,)]
        if sizes.projection_size:
            shapes.append((sizes.projection_size, sizes.hidden_size))
        return Weights(*(tensor(shape, sizes.hidden_size**-0.5) for shape in shapes))

    layer_inputs = [sizes.input_size] + [sizes.directions * sizes.width] * (sizes.layers - 1)
    state_widths = [sizes.width] if sizes.gru else [sizes.width, sizes.hidden_size]
    return Network(
        sizes,
        [[direction(inputs) for _ in range(sizes.directions)] for inputs in layer_inputs],
        tensor((sizes.steps, sizes.batch, sizes.input_size)),
        [tensor((sizes.layers * sizes.directions, sizes.batch, width)) for width in state_widths],
    )


def make_unequal_network(sizes: Sizes) -> Network:
    """Lengths from half the steps to half as many again, shuffled, with the steps as their mean."""
    spread = sizes.steps // 2
    extras = np.linspace(spread, -spread, sizes.batch)[: sizes.batch // 2].round().astype(np.int64)
    lengths = np.full(sizes.batch, sizes.steps, np.int64)
    lengths[: 2 * len(extras)] += np.concatenate([extras, -extras])
    np.random.default_rng(0).shuffle(lengths)
    padded = make_network(dataclasses.replace(sizes, steps=int(lengths.max())))
    return dataclasses.replace(padded, lengths=lengths)


def reorder_gates(tensor: Array, order: Sequence[int]) -> Array:
    """A weight or a bias for a library that has PyTorch's gates in another order."""
    gates = np.split(tensor, len(order))
    return np.concatenate([gates[gate] for gate in order])
