"""What the recurrent ops are told about a call, and the shapes that follow from it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

# The cell's name, the number of weights that each direction of a layer has, and `bidirectional`.
Layout = tuple[str, int, bool]


class Form(NamedTuple):
    """The options that both ops share. `SCHEMA` declares them in the same order."""

    batch_sizes: Tensor | None  # Of a packed sequence.
    seed: Tensor | None  # A tensor, so that a graph draws a new one on each run.
    dropout: float
    kind: str  # "lstm", "gru", "tanh" or "relu".
    group_size: int
    bidirectional: bool
    one_step: bool  # As in a cell: no axis of steps or of layers, and the output is the state.
    output_type: torch.dtype  # Of the hidden state too.
    cell_type: torch.dtype
    fast_math: bool | None

    @property
    def layout(self) -> Layout:
        return self.kind, self.group_size, self.bidirectional

    def extras(self) -> tuple[Sequence[int], Sequence[int], float, int] | None:
        """As the extension takes them."""
        if self.batch_sizes is None and self.seed is None:
            return None
        sizes = () if self.batch_sizes is None else self.batch_sizes.tolist()
        return (
            ((), sizes, 0.0, 0) if self.seed is None else ((), sizes, self.dropout, int(self.seed))
        )


SCHEMA = (
    "Tensor? batch_sizes, Tensor? seed, float dropout, str kind, int group_size,"
    " bool bidirectional, bool one_step, ScalarType output_type, ScalarType cell_type,"
    " bool? fast_math"
)


def state_shapes(
    input: Tensor, weights: Sequence[Tensor], group_size: int, one_step: bool, batch: Any = None
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Of the hidden and the cell state. `batch` is given for a packed sequence."""
    entries = len(weights) // group_size
    if one_step:
        leading = tuple(input.shape[:-1])
    else:
        leading = (entries, *input.shape[1:-1]) if batch is None else (entries, batch)
    width = weights[1].shape[1]
    hidden_size = weights[group_size - 1].shape[1] if group_size % 2 else width
    return (*leading, width), (*leading, hidden_size)


def check_states(
    hidden: Tensor | None, cell: Tensor | None, shapes: Sequence[tuple[int, ...]]
) -> None:
    for name, state, shape in zip(("hidden", "cell"), (hidden, cell), shapes, strict=True):
        if state is not None and state.shape != shape:
            raise RuntimeError(f"{name} has shape {tuple(state.shape)}, expected {shape}")
