"""`treadle::rnn` and its gradients, for whole layers and for cells. Sequences are time first.

It returns the output, then the final hidden state unless `one_step`, then an LSTM's cell state,
then the workspace if it is told to keep one.
"""

import functools
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor, get_num_threads

from treadle import _native
from treadle._bridge import frozen, rnn_reference
from treadle._bridge.internals import saved_tensors_except
from treadle._bridge.precision import DATA_TYPES, choose_math
from treadle._bridge.rnn_form import SCHEMA, Form, Layout, check_states, state_shapes
from treadle._bridge.routing import (
    ALLOCATORS,
    Operator,
    any_requires_grad,
    for_each_quantize,
    is_intercepted,
)


def packed_weights(
    weights: tuple[Tensor, ...],
    math: _native.Math,
    output_type: torch.dtype,
    layout: Layout,
    quantize: str | None,
) -> _native.PackedRnn | None:
    return frozen.packed(_pack, weights, (math, output_type, layout, quantize))


def _pack(
    weights: Sequence[Tensor],
    math: _native.Math,
    output_type: torch.dtype,
    layout: Layout,
    quantize: str | None,
) -> _native.PackedRnn:
    return _native.pack_rnn(
        weights, layout, math, DATA_TYPES[output_type], quantize, get_num_threads()
    )


def _forward(
    quantize: str | None,
    input: Tensor,
    hidden: Tensor | None,
    cell: Tensor | None,
    weights: Sequence[Tensor],
    dtype: torch.dtype,
    freeze: bool,
    keep: bool,
    *options: Any,
) -> list[Tensor]:
    form = Form(*options)
    math = choose_math(dtype, form.fast_math, "rnn", None if keep else quantize)
    allocate = ALLOCATORS[form.output_type]
    targets = (
        allocate,
        None if form.one_step else allocate,
        ALLOCATORS[form.cell_type] if form.kind == "lstm" else None,
        ALLOCATORS[torch.uint8] if keep else None,
    )
    inputs, extras, threads = (input, hidden, cell), form.extras(), get_num_threads()
    # Gradients need the states of a pass in float.
    if freeze and not any_requires_grad(weights) and not (quantize and keep):
        packed = packed_weights(tuple(weights), math, form.output_type, form.layout, quantize)
        if packed is not None:
            return _native.packed_rnn(inputs, packed, targets, form.one_step, extras, threads)
    return _native.rnn(inputs, weights, form.layout, math, targets, form.one_step, extras, threads)


def _reference_forward(
    input: Tensor,
    hidden: Tensor | None,
    cell: Tensor | None,
    weights: Sequence[Tensor],
    dtype: torch.dtype | None,
    freeze: bool,
    keep: bool,
    *options: Any,
) -> list[Tensor]:
    form = Form(*options)
    results = rnn_reference.forward(input, hidden, cell, weights, form)
    # The operator refuses a blank workspace, which leaves the gradients to the reference too.
    return [*results, _new_workspace(input, weights, form).zero_()] if keep else results


def _fake_forward(
    input: Tensor,
    hidden: Tensor | None,
    cell: Tensor | None,
    weights: Sequence[Tensor],
    dtype: torch.dtype | None,
    freeze: bool,
    keep: bool,
    *options: Any,
) -> list[Tensor]:
    form = Form(*options)
    batch = None
    if form.batch_sizes is not None:
        batch = torch.library.get_ctx().new_dynamic_size() if hidden is None else hidden.shape[1]
    shapes = state_shapes(input, weights, form.group_size, form.one_step, batch)
    check_states(hidden, cell, shapes)
    features = (1 + form.bidirectional) * shapes[0][-1]
    results = [input.new_empty((*input.shape[:-1], features), dtype=form.output_type)]
    if not form.one_step:
        results.append(input.new_empty(shapes[0], dtype=form.output_type))
    if form.kind == "lstm":
        results.append(input.new_empty(shapes[1], dtype=form.cell_type))
    return [*results, _new_workspace(input, weights, form)] if keep else results


def _new_workspace(input: Tensor, weights: Sequence[Tensor], form: Form) -> Tensor:
    """The number of rows may be symbolic."""
    shapes = state_shapes(input, weights, form.group_size, form.one_step)
    width, hidden_size = (int(shape[-1]) for shape in shapes)
    size = functools.partial(
        _native.rnn_workspace_bytes,
        form.kind,
        int(weights[0].shape[1]),
        hidden_size,
        width if form.group_size % 2 else 0,
        len(weights) // form.group_size // (1 + form.bidirectional),
        form.bidirectional,
    )
    rows = prod(input.shape[:-1])
    return input.new_empty(size(0) + (size(1) - size(0)) * rows, dtype=torch.uint8)


def _backward(
    output_gradient: Tensor | None,
    hidden_gradient: Tensor | None,
    cell_gradient: Tensor | None,
    input: Tensor,
    hidden: Tensor | None,
    cell: Tensor | None,
    weights: Sequence[Tensor],
    dtype: torch.dtype,
    workspace: Tensor | None,
    wanted: list[bool],
    *options: Any,
) -> list[Tensor]:
    form = Form(*options)
    if workspace is None:
        workspace = _forward(None, input, hidden, cell, weights, dtype, False, True, *options)[-1]
    targets = [
        ALLOCATORS[tensor.dtype] if tensor is not None and is_wanted else None
        for tensor, is_wanted in zip((input, hidden, cell, *weights), wanted, strict=True)
    ]
    return _native.rnn_backward(
        (output_gradient, hidden_gradient, cell_gradient),
        input,
        workspace,
        weights,
        form.layout,
        choose_math(dtype, form.fast_math, "rnn"),
        DATA_TYPES[form.output_type],
        tuple(targets),
        form.one_step,
        form.extras(),
        get_num_threads(),
    )


def _reference_backward(
    output_gradient: Tensor | None,
    hidden_gradient: Tensor | None,
    cell_gradient: Tensor | None,
    input: Tensor,
    hidden: Tensor | None,
    cell: Tensor | None,
    weights: Sequence[Tensor],
    dtype: torch.dtype | None,
    workspace: Tensor | None,
    wanted: list[bool],
    *options: Any,
) -> list[Tensor]:
    form = Form(*options)
    tensors: list[Any] = [input, hidden, cell, *weights]

    def forward(varied: dict[int, Tensor]) -> list[Tensor]:
        input, hidden, cell, *weights = (varied.get(*pair) for pair in enumerate(tensors))
        return rnn_reference.forward(input, hidden, cell, weights, form)

    varied = {index: tensor for index, tensor in enumerate(tensors) if wanted[index]}
    results, pull_back, *_ = torch.func.vjp(forward, varied)
    incoming = [output_gradient, *([] if form.one_step else [hidden_gradient]), cell_gradient]
    (gradients,) = pull_back(
        [
            torch.zeros_like(result) if gradient is None else gradient
            for result, gradient in zip(results, incoming, strict=False)
        ]
    )
    return list(gradients.values())


def _fake_backward(*arguments: Any) -> list[Tensor]:
    input, hidden, cell, weights, _, _, wanted = arguments[3:10]
    tensors = zip((input, hidden, cell, *weights), wanted, strict=True)
    return [tensor.new_empty(tensor.shape) for tensor, is_wanted in tensors if is_wanted]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    input, hidden, cell, weights, dtype, _, keep, batch_sizes, seed, *options = inputs
    tensors = (input, hidden, cell, *weights)
    # The input and the states are for the reference, which starts again from them.
    ctx.save_for_backward(*tensors, output[-1] if keep else None, batch_sizes, seed)
    ctx.input_shape, ctx.input_type, ctx.keep = input.shape, input.dtype, keep
    ctx.set_materialize_grads(False)
    ctx.wanted = [tensor is not None and tensor.requires_grad for tensor in tensors]
    ctx.dtype, ctx.options = dtype, options


def _gradients(ctx: Any, incoming: Sequence[Tensor | None]) -> Any:
    try:
        saved = ctx.saved_tensors
    except RuntimeError:
        # As in `x += rnn(x)[0]`. The kernel finds the input's values in the workspace.
        needs_input = not ctx.keep or torch.is_grad_enabled() or is_intercepted()
        if needs_input or (others := saved_tensors_except(ctx, 0)) is None:
            raise
        blank = torch.empty((), dtype=ctx.input_type, device="cpu").expand(ctx.input_shape)
        if (
            gradients := _gradients_by(rnn_backward.try_run, ctx, incoming, blank, *others)
        ) is None:
            raise
        return gradients
    return _gradients_by(rnn_backward.run, ctx, incoming, *saved)


def _gradients_by(
    run: Callable[..., Any], ctx: Any, incoming: Sequence[Tensor | None], *saved: Any
) -> Any:
    """None if `run` declines."""
    input, hidden, cell, *weights, workspace, batch_sizes, seed = saved
    form = Form(batch_sizes, seed, *ctx.options)
    of_hidden = None if form.one_step else incoming[1]
    of_cell = incoming[1 if form.one_step else 2] if form.kind == "lstm" else None
    tensors = (incoming[0], of_hidden, of_cell, input, hidden, cell, weights)
    if (results := run(tensors, ctx.dtype, workspace, ctx.wanted, *form)) is None:
        return None
    computed = iter(results)
    gradients = [next(computed) if is_wanted else None for is_wanted in ctx.wanted]
    return (*gradients[:3], gradients[3:], None, None, None, *[None] * len(form))


rnns = for_each_quantize(
    "rnn(Tensor input, Tensor? hidden, Tensor? cell, Tensor[] weights, ScalarType? dtype,"
    f" bool freeze, bool keep, {SCHEMA}) -> Tensor[]",
    _forward,
    _reference_forward,
    fake=_fake_forward,
    save=_save,
    backward=_gradients,
)

# Returns the wanted gradients of the input, both initial states and each weight. Without a
# workspace, it runs the forward pass again.
rnn_backward = Operator(
    "rnn_backward(Tensor? output_gradient, Tensor? hidden_gradient, Tensor? cell_gradient,"
    " Tensor input, Tensor? hidden, Tensor? cell, Tensor[] weights, ScalarType? dtype,"
    f" Tensor? workspace, bool[] wanted, {SCHEMA}) -> Tensor[]",
    _backward,
    _reference_backward,
    fake=_fake_backward,
)
