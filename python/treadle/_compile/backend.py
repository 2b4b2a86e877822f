"""The entry point that `torch.compile(backend="treadle")` finds."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from torch.fx import GraphModule

from treadle._bridge.internals import in_transform
from treadle._compile import causes, eager_graph, fallback, internals, patches, trunk
from treadle._compile.aliases import check_views_of_written_inputs, check_writes_through_expansions
from treadle._compile.attention_dropout import keep_attention_whole
from treadle._compile.binding import Runner, bind_tensors
from treadle._compile.encoder import keep_padding_zero
from treadle._compile.encoder_layer import cast_encoder_layers
from treadle._compile.fake_results import check_strides_match_eager
from treadle._compile.interpolation import keep_interpolation_whole
from treadle._compile.lowering import stored_graph
from treadle._compile.lowering.direct import has_only_known_calls, lower
from treadle._compile.lowering.internals import static_input_places
from treadle._compile.options import Options
from treadle._compile.precompiled import Precompiled
from treadle._compile.programs import compile_inference
from treadle._compile.randomness import remove_noop_dropout, unused_draws_returned
from treadle._compile.recurrent import keep_recurrent_layers_whole
from treadle._compile.second_order import refusing_second_derivatives
from treadle._compile.strides import keep_strides_through_tracing
from treadle._compile.structure import Structure
from treadle._compile.tracing import adjust_tracing
from treadle._compile.training import TrainingStep, watching_frozen

keep_recurrent_layers_whole()
keep_padding_zero()
adjust_tracing()

# How many graphs have come to be compiled, in the whole process.
graph_count = 0


class Draft(Protocol):
    """Takes the graph of a call, for a later process."""

    is_open: bool

    def add_graph(self, output: Any, **parts: Any) -> None: ...
    def add_guards(self, guards: Sequence[Any]) -> None: ...
    def refuse(self, reason: str) -> None: ...


current_draft: ContextVar[Draft | None] = ContextVar("draft", default=None)


class _Result(NamedTuple):
    call: Callable[..., Any]
    bare: Runner | None  # What lies inside AOTAutograd's wrappers, if they have nothing to do.
    stored: bytes | str  # The graph, if that was asked for, or why it cannot be stored.
    is_compiled: bool = True  # All of it.


def backend(
    gm: GraphModule, example_inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    settings = Options.parse(options)
    patches.guard_empty_hooks()
    if internals.can_take_guards_over:
        from treadle._compile.checklist.merging import merge_guards

        merge_guards()
    is_ahead_of_time = internals.precompiling_backend.get() is not None
    compiled, _, stored, _ = _compile(gm, example_inputs, settings, is_ahead_of_time)
    # Dynamo has no guard on dual tensors, and a Program would drop their tangents.
    transformed = fallback.in_pytorch(gm.forward, "it runs under forward-mode AD or torch.func")

    def call(*inputs: Any) -> Any:
        return (transformed if in_transform() else compiled)(*inputs)

    return Precompiled(call, stored, settings) if is_ahead_of_time else call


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
    name, inputs = internals.name_if_whole(gm), internals.input_expressions(gm, structure.marker)
    draft = current_draft.get()
    is_all = draft is not None and draft.is_open and name is not None and bool(inputs)
    result = _compile(gm, example_inputs, settings, is_all)
    if name is not None and result.is_compiled:
        whole.add(name)
    # Only Dynamo can tell that an argument is one of the model's tensors, which a write shows.
    # A graph that was not compiled may write too.
    structure.takes_tensors = result.is_compiled and not internals.written_input_places()
    call = result.call
    fetched: list[int] = []
    if structure.takes_tensors:
        run = result.bare or (lambda given: result.call(*given))
        call, fetched = bind_tensors(gm, run, inputs, structure)
    if draft is not None and is_all and isinstance(result.stored, bytes):
        inputs = inputs if structure.takes_tensors else []
        output = internals.current_tracer().output
        draft.add_graph(output, name=name, graph=result.stored, inputs=inputs, fetched=fetched)
    elif draft is not None:
        draft.refuse(str(result.stored) if is_all else "the call has a graph break")
    return call


def _compile(
    gm: GraphModule, example_inputs: Sequence[Any], settings: Options, stores: bool
) -> _Result:
    global graph_count
    graph_count += 1
    try:
        eager_graph.check_can_trace(gm)
        if trunk.has_branches(gm):
            result = _translate_trunk(gm, example_inputs, settings)
        else:
            result = _translate(gm, example_inputs, settings, stores)
    except Exception as failure:
        reason = fallback.reason_for(failure)
        if isinstance(failure, eager_graph.EagerOnlyError):
            eager_graph.swap_layers(gm, settings)
        result = _Result(fallback.in_pytorch(gm.forward, reason), None, reason, is_compiled=False)
    causes.note_graph()
    return result


def _translate_trunk(gm: GraphModule, example_inputs: Sequence[Any], settings: Options) -> _Result:
    reason = "several of its outputs need gradients"
    if (parts := trunk.split(gm)) is None:
        raise eager_graph.EagerOnlyError(reason)
    run_trunk = _translate(parts.trunk, example_inputs, settings, stores=False).call
    eager_graph.swap_layers(parts.branches, settings)
    call = parts.joined(run_trunk, fallback.in_pytorch(parts.branches.forward, reason))
    return _Result(call, None, reason, is_compiled=False)


def _translate(
    gm: GraphModule, example_inputs: Sequence[Any], settings: Options, stores: bool
) -> _Result:
    bare: Runner | None = None
    stored: bytes | str = "it needs gradients"
    trains, step = False, TrainingStep(settings, example_inputs)

    def for_lowered(graph: GraphModule, obstacle: str | None = None) -> Runner:
        nonlocal stored
        _check_trace(gm, graph)
        if stores:
            stored = obstacle or _stored(gm, graph)
        return compile_inference(graph, settings)

    def for_inference(graph: GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        nonlocal bare
        runner = for_lowered(graph, internals.work_of_wrappers(graph, gm, example_inputs))
        if internals.needs_no_wrappers(graph, gm, example_inputs):
            bare = runner
        return runner

    def for_forward(graph: GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        nonlocal trains
        trains = True
        _check_trace(gm, graph)
        internals.keep_saved_tensors()
        return step.forward(graph)

    def for_backward(graph: GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        return step.backward(graph)

    check_writes_through_expansions(gm.graph)
    keep_interpolation_whole(gm)
    keep_strides_through_tracing(gm)
    cast_encoder_layers(gm)
    remove_noop_dropout(gm)
    keep_attention_whole(gm)
    reset = internals.set_aot_autograd()
    try:
        with unused_draws_returned(gm) as extras:
            if (lowered := lower(gm)) is not None:
                with internals.with_input_places(static_input_places(gm), []):
                    bare = for_lowered(lowered)
                compiled = _unboxed(bare)
            else:
                compiler = _aot_autograd(
                    inference_compiler=for_inference,
                    fw_compiler=for_forward,
                    bw_compiler=for_backward,
                    partition_fn=step.partition,
                )
                compiled = compiler(gm, example_inputs)
    finally:
        reset()
    if trains:
        compiled = refusing_second_derivatives(compiled)
    if trains and settings.freeze:
        compiled = watching_frozen(compiled, gm)
    if extras:
        unused = "it draws random numbers that it does not use"
        return _Result(lambda *inputs: compiled(*inputs)[:-extras], None, unused)
    return _Result(compiled, bare, stored)


def _unboxed(run: Runner) -> Callable[..., Any]:
    return lambda *inputs: run(inputs)


def _aot_autograd(**compilers: Callable[..., Any]) -> Any:
    if (make := internals.aot_autograd()) is None or internals.default_partition() is None:
        raise eager_graph.EagerOnlyError(eager_graph.UNKNOWN_RELEASE)
    return make(**compilers)


def _stored(recorded: GraphModule, traced: GraphModule) -> bytes | str:
    if not has_only_known_calls(recorded):
        return "it calls a function that Dynamo does not trace"
    try:
        return stored_graph.store(traced)
    except Exception as failure:
        return fallback.reason_for(failure)


def _check_trace(recorded: GraphModule, traced: GraphModule) -> None:
    check_views_of_written_inputs(recorded.graph, traced.graph)
    check_strides_match_eager(traced.graph)
