"""Recurrent layers in PyTorch's elementary operators, which it can differentiate again."""

from collections.abc import Sequence
from math import prod

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from treadle import _native
from treadle._bridge.rnn_form import Form, check_states, state_shapes


def forward(
    input: Tensor,
    hidden: Tensor | None,
    cell: Tensor | None,
    weights: Sequence[Tensor],
    form: Form,
) -> list[Tensor]:
    """The output and the final states, as `treadle::rnn` gives them."""
    if form.batch_sizes is not None:
        sizes = form.batch_sizes.tolist()
    elif form.one_step:
        sizes = [prod(input.shape[:-1])]
    else:
        sizes = [prod(input.shape[1:-1])] * input.shape[0]
    batch = None if form.batch_sizes is None else sizes[0]
    shapes = state_shapes(input, weights, form.group_size, form.one_step, batch)
    check_states(hidden, cell, shapes)

    wide = torch.promote_types(input.dtype, torch.float32)
    groups = [
        [weight.to(wide) for weight in weights[first : first + form.group_size]]
        for first in range(0, len(weights), form.group_size)
    ]
    hiddens, cells = (
        list(
            (input.new_zeros(shape) if state is None else state)
            .to(wide)
            .reshape(len(groups), sizes[0], shape[-1])
        )
        for state, shape in zip((hidden, cell), shapes, strict=True)
    )
    rows = input.to(wide).reshape(sum(sizes), input.shape[-1])
    directions = 1 + form.bidirectional
    with torch.autocast("cpu", enabled=False):
        for layer in range(len(groups) // directions):
            if layer > 0 and form.seed is not None:
                rows = rows * _dropout_factors(input, rows.shape[1], layer, form).view_as(rows)
            outputs = []
            for direction in range(directions):
                at = layer * directions + direction
                output, hiddens[at], cells[at] = _sweep(
                    form.kind, rows, sizes, direction == 1, hiddens[at], cells[at], groups[at]
                )
                outputs.append(output)
            rows = torch.cat(outputs, 1)

    results = [rows.reshape(*input.shape[:-1], rows.shape[1]).to(form.output_type)]
    if not form.one_step:
        results.append(torch.stack(hiddens).reshape(shapes[0]).to(form.output_type))
    if form.kind == "lstm":
        results.append(torch.stack(cells).reshape(shapes[1]).to(form.cell_type))
    return results


def _sweep(
    kind: str,
    rows: Tensor,
    sizes: list[int],
    backwards: bool,
    hidden: Tensor,
    cell: Tensor,
    group: list[Tensor],
) -> tuple[Tensor, Tensor, Tensor]:
    """One direction of one layer. A sequence that has no row in a step keeps its state."""
    input_bias, hidden_bias = group[2:4] if len(group) >= 4 else (None, None)
    steps = linear(rows, group[0], input_bias).split(sizes)
    order = slice(None, None, -1 if backwards else 1)
    outputs = []
    for of_input in steps[order]:
        count = len(of_input)
        of_hidden = linear(hidden[:count], group[1], hidden_bias)
        output, new_cell = _step(kind, of_input, of_hidden, hidden[:count], cell[:count])
        if len(group) % 2:
            output = linear(output, group[-1])
        hidden, cell = torch.cat((output, hidden[count:])), torch.cat((new_cell, cell[count:]))
        outputs.append(output)
    return torch.cat(outputs[order]), hidden, cell


def _step(
    kind: str, of_input: Tensor, of_hidden: Tensor, hidden: Tensor, cell: Tensor
) -> tuple[Tensor, Tensor]:
    total = of_input + of_hidden
    if kind == "lstm":
        input_gate, forget_gate, candidate, output_gate = total.chunk(4, 1)
        cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
        return output_gate.sigmoid() * cell.tanh(), cell
    if kind == "gru":
        reset, update, _ = total.sigmoid().chunk(3, 1)
        candidate = (of_input.chunk(3, 1)[2] + reset * of_hidden.chunk(3, 1)[2]).tanh()
        return candidate + update * (hidden - candidate), cell
    return {"tanh": torch.tanh, "relu": torch.relu}[kind](total), cell


def _dropout_factors(input: Tensor, features: int, layer: int, form: Form) -> Tensor:
    """What the operator multiplies that layer's input by, which depends on the place alone.

    It is the output of a ReLU network whose lower layers give ones and whose last one copies.
    """
    zeros, ones = np.zeros((features, features), np.float32), np.ones(features, np.float32)
    constant = [zeros, zeros, ones, zeros[0]]
    weights = [*constant * layer, np.diag(ones), zeros, zeros[0], zeros[0]]
    factors = np.empty((*input.shape[:-1], features), np.float32)
    _native.rnn(
        (np.zeros_like(factors), None, None),
        weights,
        ("relu", 4, False),
        _native.Math.f32,
        (factors, None, None, None),
        False,
        form.extras(),
        torch.get_num_threads(),
    )
    return torch.from_numpy(factors)
