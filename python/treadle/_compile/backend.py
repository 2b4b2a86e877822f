"""The entry point that `torch.compile(backend="treadle")` finds."""

import functools
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.fx import GraphModule

from treadle._bridge.internals import in_transform
from treadle._compile import eager_graph, fallback, internals, patches, training
from treadle._compile.aliases import check_views_of_written_inputs, check_writes_through_expansions
from treadle._compile.binding import Runner, bind_tensors
from treadle._compile.encoder import keep_padding_zero
from treadle._compile.encoder_layer import cast_encoder_layers
from treadle._compile.inference import compile_inference
from treadle._compile.interpolation import keep_interpolation_whole
from treadle._compile.options import Options
from treadle._compile.randomness import remove_idle_dropout, unused_draws_returned
from treadle._compile.recurrent import keep_recurrent_layers_whole
from treadle._compile.second_order import refusing_second_derivatives
from treadle._compile.strides import check_strides_are_eagers, keep_strides_through_tracing
from treadle._compile.structure import Structure
from treadle._compile.tracing import adjust_tracing

keep_recurrent_layers_whole()
keep_padding_zero()
adjust_tracing()

# How many graphs have come to be compiled, in the whole process.
graph_count = 0


def backend(
    gm: GraphModule, example_inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    settings = Options.parse(options)
    patches.guard_empty_hooks()
    try:
        compiled, _ = _compile(gm, example_inputs, settings)
    except Exception as failure:
        return _uncompiled(gm, settings, failure)
    # Dynamo has no guard on dual tensors, and a Program would drop their tangents.
    transformed = fallback.in_pytorch(gm.forward, "it runs under forward-mode AD or torch.func")
    return lambda *inputs: (transformed if in_transform() else compiled)(*inputs)


def backend_for(structure: Structure, whole: set[str]) -> Callable[..., Any]:
    """For the graphs of one model, which run only while `structure` holds.

    It adds the names of those that need no other graph after them to `whole`.
    """
    reference = weakref.ref(structure)  # Dynamo keeps every backend for ever.

    def bound_backend(
        gm: GraphModule, example_inputs: Sequence[Any], *, options: Mapping[str, Any]
    ) -> Callable[..., Any]:
        if (structure := reference()) is None:
            return backend(gm, example_inputs, options=options)
        settings = Options.parse(options)
        return structure.own(_compile_for(structure, whole, gm, example_inputs, settings))

    return bound_backend


def _compile_for(
    structure: Structure,
    whole: set[str],
    gm: GraphModule,
    example_inputs: Sequence[Any],
    settings: Options,
) -> Callable[..., Any]:
    try:
        compiled, bare = _compile(gm, example_inputs, settings)
    except Exception as failure:
        structure.takes_tensors = False  # The graph may write to them.
        return _uncompiled(gm, settings, failure)
    if (name := internals.name_if_whole(gm)) is not None:
        whole.add(name)
    # Only Dynamo can tell that an argument is one of the model's tensors, which a write shows.
    structure.takes_tensors = not internals.written_input_places()
    if not structure.takes_tensors:
        return compiled
    return bind_tensors(gm, bare or (lambda inputs: compiled(*inputs)), structure)


def _compile(
    gm: GraphModule, example_inputs: Sequence[Any], settings: Options
) -> tuple[Callable[..., Any], Runner | None]:
    """Also gives what lies inside AOTAutograd's wrappers, if they have nothing to do."""
    global graph_count
    graph_count += 1
    eager_graph.check_meaning_survives(gm)
    bare, trains = None, False

    def for_inference(graph: GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        nonlocal bare
        _check_trace(gm, graph)
        runner = compile_inference(graph, settings)
        if internals.needs_no_wrappers(graph, gm, example_inputs):
            bare = runner
        return runner

    def for_forward(graph: GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        nonlocal trains
        trains = True
        _check_trace(gm, graph)
        internals.keep_saved_tensors()
        if settings.freeze:
            _warn_of_gradients()
        return training.swap_operators(graph, settings)

    def for_backward(graph: GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        try:
            return training.swap_operators(graph, settings)
        except Exception as failure:  # It comes in the first backward pass, long after `_compile`.
            run = fallback.in_pytorch(graph.forward, fallback.reason_for(failure))
            return internals.boxed(lambda inputs: run(*inputs))

    check_writes_through_expansions(gm.graph)
    keep_interpolation_whole(gm)
    keep_strides_through_tracing(gm)
    cast_encoder_layers(gm)
    remove_idle_dropout(gm)
    compiler = internals.aot_autograd(
        inference_compiler=for_inference, fw_compiler=for_forward, bw_compiler=for_backward
    )
    reset = internals.trace_backward_without_autocast()
    try:
        with unused_draws_returned(gm) as extras:
            compiled = compiler(gm, example_inputs)
    finally:
        reset()
    if trains:
        compiled = refusing_second_derivatives(compiled)
    if extras:
        return lambda *inputs: compiled(*inputs)[:-extras], None
    return compiled, bare


def _check_trace(recorded: GraphModule, traced: GraphModule) -> None:
    check_views_of_written_inputs(recorded.graph, traced.graph)
    check_strides_are_eagers(traced.graph)


def _uncompiled(gm: GraphModule, settings: Options, failure: Exception) -> Callable[..., Any]:
    reason = fallback.reason_for(failure)
    if isinstance(failure, eager_graph.MeaningError):
        eager_graph.swap_layers(gm, settings)
    return fallback.in_pytorch(gm.forward, reason)


@functools.cache
def _warn_of_gradients() -> None:
    warnings.warn(
        "a model that was compiled with freeze needs gradients, so it runs layer by layer;"
        " for inference, call it under torch.no_grad()",
        stacklevel=1,
    )
