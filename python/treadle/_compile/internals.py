"""The private names of Dynamo's and AOTAutograd's that Treadle reads. `patches.py` has the rest.

One that fails its probe gets a slower, correct stand-in.
"""

import contextlib
import functools
import logging
import pkgutil
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from threading import local
from types import CodeType
from typing import Any

import torch

from treadle._bridge.internals import in_dispatch_mode
from treadle._bridge.probes import passes
from treadle._compile import probes

# The names that this release of PyTorch lacks, or that act otherwise there. A test keeps it empty.
missing: list[str] = []


def works(name: str, probe: Callable[[], object]) -> bool:
    if not (passed := passes(probe)):
        missing.append(name)
    return passed


def find(path: str, stand_in: Any, probe: Callable[[Any], object] = callable) -> Any:
    try:
        found = pkgutil.resolve_name(f"torch.{path}")
    except (ImportError, AttributeError):
        missing.append(path)
        return stand_in
    return found if works(path, lambda: probe(found)) else stand_in


def _setter(path: str, **settings: object) -> Callable[[], Callable[[], None]]:
    """A function that changes this thread's settings, and returns one that changes them back."""
    config = find(path, None, bool)
    known = {
        name: value
        for name, value in settings.items()
        if works(f"{path}:{name}", partial(probes.sets_and_resets, config, name, value))
    }
    return config._make_closure_patcher(**known) if known else lambda: lambda: None


_set_dynamo = _setter(
    "_dynamo.config",
    # A norm's epsilon is a constant of the graph, and not an input.
    specialize_float=True,
    # A hook that is added after the first call must run.
    skip_nnmodule_hook_guards=False,
    # After a graph break, all models share the code of the decorators around their `forward`.
    accumulated_recompile_limit=1 << 16,
    # A forward may ask whether its argument is one of the model's parameters.
    skip_no_tensor_aliasing_guards_on_parameters=False,
    # These marks for the profiler cost more than the work that they enclose.
    record_runtime_overhead=False,
    # Treadle collects later, when all that the trace made is garbage.
    run_gc_after_compile=False,
)
# Sizes that happen to be equal in the first call may differ in the next.
_set_shapes = _setter("fx.experimental._config", use_duck_shape=False)


def with_model_settings(compiled: Callable[..., Any]) -> Callable[..., Any]:
    """Any call may compile, so each has Dynamo's settings for `optimize`."""

    def call(*arguments: Any) -> Any:
        reset_dynamo, reset_shapes = _set_dynamo(), _set_shapes()
        try:
            return compiled(*arguments)
        finally:
            reset_shapes()
            reset_dynamo()

    return call


_eval_frame = find("_dynamo:eval_frame", None, lambda module: module._stance.stance)
_frame_callback = find("_C:_dynamo.eval_frame.get_eval_frame_callback", lambda: True)
_cache_entries = find("_C:_dynamo.eval_frame._debug_get_cache_entry_list", lambda _: [])

# What a guard means cannot be probed, so only on the releases that `make release-check` tests does
# Treadle check guards in Dynamo's place, or go around Dynamo.
TESTED_RELEASES = ("2.13.0", "2.14.1")
can_take_guards_over = torch.__version__.partition("+")[0] in TESTED_RELEASES


def runs_known_graphs() -> bool:
    """Whether all that Dynamo would do, for a call that passes a graph's guards, is to run it."""
    if not can_take_guards_over or _frame_callback() is not None or in_dispatch_mode():
        return False
    return _eval_frame._stance.stance in ("default", "fail_on_recompile", "eager_on_recompile")


def rewritten_codes(code: CodeType) -> list[tuple[CodeType | None, Any]] | None:
    """What Dynamo may run in place of `code`, each with guards that `check` a dictionary of locals.

    None where Dynamo would do more than to choose among them.
    """
    if not runs_known_graphs() or _eval_frame._stance.stance != "default":
        return None
    return [(entry.code, entry.guard_manager.root) for entry in _cache_entries(code)]


def name_if_whole(gm: Any) -> str | None:
    """The global by which Dynamo's code will call this graph, unless it ends in a graph break."""
    reason = getattr(gm, "compile_subgraph_reason", None)
    return None if getattr(reason, "graph_break", True) else gm.meta.get("backend_id")


_innermost_backend = find("_dynamo.eval_frame:innermost_backend", None, lambda of: of(len) is len)
can_tell_backend = _innermost_backend is not None


# Under `aot_compile`, Dynamo traces without knowing the backend, and calls that afterwards.
precompiling_backend: ContextVar[Any] = ContextVar("precompiling_backend", default=None)
SerializableCallable: Any = find("_dynamo.aot_compile_types:SerializableCallable", object)


def backend_of(tracer: Any) -> tuple[object, Mapping[str, Any] | None]:
    """The function that will compile what Dynamo is tracing, and its `options`."""
    backend = precompiling_backend.get() or _innermost_backend(tracer.output.compiler_fn)
    # Under DistributedDataParallel, Dynamo gives the backend a piece of the graph for each bucket.
    if (
        of_pieces := getattr(getattr(backend, "__self__", None), "backend_compile_fn", None)
    ) is not None:
        backend = _innermost_backend(of_pieces)
    return getattr(backend, "compiler_fn", backend), getattr(backend, "kwargs", {}).get("options")


def _is_error(kind: type) -> bool:
    return issubclass(kind, Exception)


_get_data = find("_C:_autograd._get_data_attr", None, probes.gives_data)
# What Dynamo raises when it cannot compile a function.
DynamoError: type[Exception] = find("_dynamo.exc:TorchDynamoException", RuntimeError, _is_error)


def assigns_data(node: Any) -> bool:
    """For a node of Dynamo's graph, which spells `tensor.data = other` with one of these."""
    return getattr(node.target, "__name__", None) in ("set_", "shallow_copy_data_")


def reads_data(node: Any) -> bool:
    return node.target is _get_data


_counters = find("_dynamo.utils:counters", {}, lambda found: isinstance(found, dict))
_break_reasons = find("_dynamo.utils:graph_break_reasons", [], lambda found: type(found) is list)


def graph_breaks() -> Counter[str]:
    """Dynamo's message for each break so far, and for each function that it gave up on."""
    return Counter(_counters.get("graph_break")) + Counter(_counters.get("unimplemented"))


def place_of_break(message: str) -> str:
    """The file and line of the latest break with that message, if Dynamo kept them."""
    for known in reversed(_break_reasons):
        if known.reason == message and known.user_stack:
            frame = known.user_stack[-1]
            return f"{Path(frame.filename).name}:{frame.lineno}"
    return ""


@functools.cache
def aot_autograd() -> Any:
    """What makes a backend that works on PyTorch's operators, or None. It is slow to import."""

    def describes_graphs(_: object) -> bool:
        kind = pkgutil.resolve_name("torch._functorch._aot_autograd.schemas:ViewAndMutationMeta")
        boxer = pkgutil.resolve_name("functorch.compile:make_boxed_func")
        is_boxed = vars(boxer(len)).get("_boxed_call") is True
        return is_boxed and probes.mentions(
            kind, "static_input_indices", "mutated_inp_runtime_indices"
        )

    return find("_dynamo.backends.common:aot_autograd", None, describes_graphs)


@functools.cache
def default_partition() -> Any:
    """What cuts a joint graph into its forward and backward graphs, or None."""
    probe = probes.takes("joint_module", "_joint_inputs", "num_fwd_outputs")
    return find("_functorch.partitioners:default_partition", None, probe)


def is_backward(node: Any) -> bool:
    """For a node of a joint graph."""
    return bool(node.meta.get("partitioner_tag") == "is_backward")


def unwritten_parameters(joint: Any, examples: Sequence[Any]) -> set[Any]:
    """The inputs of a joint graph that are parameters among Dynamo's, and that it only reads."""
    if (outputs := joint.output_node().meta.get("desc")) is None:
        return set()
    written = [getattr(output, "mutated_input", None) for output in outputs]
    return {
        node
        for node in joint.find_nodes(op="placeholder")
        if type(origin := node.meta.get("desc")).__name__ == "PlainAOTInput"
        and origin not in written
        and isinstance(examples[origin.idx], torch.nn.Parameter)
    }


def inherit_sources(part: Any, gm: Any) -> None:
    """Tells AOTAutograd where Dynamo found the inputs of a graph that has those of `gm`."""
    part.meta.update(gm.meta)
    for name in {"_param_name_to_source", "_source_to_user_stacks"} & vars(gm).keys():
        setattr(part, name, getattr(gm, name))
    inputs = (each.graph.find_nodes(op="placeholder") for each in (part, gm))
    for copy, original in zip(*inputs, strict=True):
        copy._dynamo_source = getattr(original, "_dynamo_source", None)


_operator_class = find("_ops:OpOverload", type(None))
_tracing_context = find("_guards:TracingContext", None)


def _forward_metadata() -> Any:
    """AOTAutograd's description of the graph that it is compiling, or None."""
    return getattr(_tracing_context.try_get(), "fw_metadata", None)


def boxed(function: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    """Tells AOTAutograd that the function takes its inputs as one list."""
    vars(function)["_boxed_call"] = True
    return function


_given_places: ContextVar[tuple[list[int], list[int]]] = ContextVar("places")


@contextlib.contextmanager
def with_input_places(of_model: list[int], written: list[int]) -> Iterator[None]:
    """Gives the next two functions their answers, for a graph that AOTAutograd is not compiling."""
    token = _given_places.set((of_model, written))
    try:
        yield
    finally:
        _given_places.reset(token)


def model_input_places() -> list[int]:
    """Which inputs of the graph that is being compiled are parameters and buffers."""
    if given := _given_places.get(None):
        return given[0]
    return list(getattr(_forward_metadata(), "static_input_indices", ()))


def written_input_places() -> list[int]:
    """Which inputs the graph that is being compiled writes to."""
    if given := _given_places.get(None):
        return given[1]
    return list(getattr(_forward_metadata(), "mutated_inp_runtime_indices", ()))


def returned_input_places() -> dict[int, int]:
    """For each result of Dynamo's graph that is one of its inputs, which, if it writes to any."""
    metadata = _forward_metadata()
    results = enumerate(metadata.output_info if written_input_places() else ())
    return {place: each.base_idx for place, each in results if each.output_type.name == "is_input"}


def keep_saved_tensors() -> None:
    """Says that the backward graph will not write over them, which allows `retain_graph`."""
    if (metadata := _forward_metadata()) is not None:
        metadata.bw_donated_idxs = []


def _arity(gm: Any) -> tuple[int, int]:
    return len(gm.graph.find_nodes(op="placeholder")), len(gm.graph.output_node().args[0])


def work_of_wrappers(graph: Any, original: Any, inputs: Sequence[Any]) -> str | None:
    """What they do for the inference graph, but to turn autocast off and write values to inputs."""
    metadata = _forward_metadata()
    tensors = [each for each in inputs if isinstance(each, torch.Tensor)]
    written, (taken, given) = written_input_places(), _arity(original)
    if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
        return "one of its inputs needs a gradient"
    if any(type(each) not in (torch.Tensor, torch.nn.Parameter) for each in tensors):
        return "one of its inputs is of a subclass"
    if (
        getattr(metadata, "tokens", True)
        or getattr(metadata, "grad_enabled_mutation", 0) is not None
    ):
        return "it has effects"
    has_views = written and metadata.num_outputs_aliased > len(returned_input_places())
    if has_views or _arity(graph) != (taken, given + len(written)):
        return "it writes to memory that several tensors share"
    if any(metadata.input_info[place].mutates_metadata for place in written):
        return "it changes the shape of an input"
    return None


def needs_no_wrappers(graph: Any, original: Any, inputs: Sequence[Any]) -> bool:
    """Whether the inference graph that is being compiled takes and gives just what Dynamo's does.

    The wrappers write to inputs, rebuild aliases and subclasses, and turn off autocast and grad.
    """

    metadata = _forward_metadata()
    chores = ("num_mutated_inp_runtime_indices", "num_outputs_aliased", "tokens")
    tensors = [each for each in inputs if isinstance(each, torch.Tensor)]
    return (
        not any(getattr(metadata, name, True) for name in chores)
        and getattr(metadata, "grad_enabled_mutation", True) is None
        and _arity(graph) == _arity(original)
        and all(
            type(each) in (torch.Tensor, torch.nn.Parameter) and each.is_cpu for each in tensors
        )
        and not torch.is_autocast_enabled("cpu")
        and not any(each.requires_grad for each in tensors)
    )


def is_operator(node: Any) -> bool:
    return isinstance(node.target, _operator_class)


def may_alias(node: Any) -> bool:
    """Whether its result may share its first input's memory. One view's schema does not say so."""
    return is_operator(node) and (node.target.is_view or "unsafe" in node.target.name())


def all_arguments(node: Any) -> list[Any]:
    """Of an operator's node, in the order of its schema, and with the defaults."""
    rest = node.target._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(each.name, each.default_value) for each in rest)]


def expression_of(number: Any) -> Any:
    """Of a symbolic number, in sympy."""
    return number.node.expr


def hint(number: Any) -> int:
    """A size's value in the call that is being compiled. Unlike `int`, this adds no guard."""
    return number if isinstance(number, int) else number.node.hint or 0


def _translation_works() -> bool:
    graph = torch.fx.Graph()
    node = graph.call_function(torch.ops.aten.add.Tensor, (1, 2))
    view = graph.call_function(torch.ops.aten.t.default, (node,))
    size = probes.symbolic_size(5)
    return (
        _tracing_context is not None
        and _tracing_context.try_get() is None
        and all_arguments(node) == [1, 2, 1]
        and (is_operator(node), may_alias(node), may_alias(view)) == (True, False, True)
        and (hint(size + 1), expression_of(size + 1) - expression_of(size)) == (6, 1)
    )


# If not, Dynamo's graphs run as they are, with their linear layers and convolutions on Treadle.
can_translate = works("OpOverload", _translation_works)

_current_tracer = find("_dynamo.symbolic_convert:tls", None, lambda found: isinstance(found, local))
# A number that changes whenever the dictionary does. The stand-in's is never the same twice.
dict_version: Callable[[dict[Any, Any]], int] = find(
    "_C:_dynamo.guards.dict_version", lambda _: time.perf_counter_ns(), probes.counts_changes
)


def subject_of_guard(guard: Any) -> Any:
    """The key or attribute that it is about, or the other name for the same object."""
    (subject,) = guard.create_fn.keywords.values()
    return subject if isinstance(subject, str) else getattr(subject, "name", subject)


def forget_guarded_object(guard: Any) -> None:
    """Dynamo builds a filtered guard twice, and raises if it then meets another object."""
    guard.orig_guard.obj_weakref = None


def input_expressions(gm: Any, marker: str) -> list[str]:
    """How Dynamo will fetch each of the placeholders that `gm` has when the backend returns.

    There are none unless the function that it is compiling has a local named `marker`.
    """
    output = getattr(getattr(_current_tracer, "current_tx", None), "output", None)
    if output is None or output.graph is not gm.graph or marker not in output.local_scope:
        return []
    return [getattr(argument.source, "name", "") for argument in output.graphargs]


def current_tracer() -> Any:
    """Dynamo's, while it traces a function on this thread or compiles its graph. Otherwise None."""
    return None if _innermost_backend is None else getattr(_current_tracer, "current_tx", None)


def traced_graph() -> Any:
    """All that Dynamo has traced, of which the backend may have been given a piece. Or None."""
    return getattr(getattr(current_tracer(), "output", None), "graph", None)


def root_tracer() -> Any:
    """That of the function that Dynamo was given, and not of one that it inlines. Or None."""
    return getattr(getattr(current_tracer(), "output", None), "root_tx", None)


def name_of_traced(tracer: Any) -> str:
    """The class of a model, or the name of a function."""
    owner = tracer.f_locals.get("self")
    return type(owner).__name__ if isinstance(owner, torch.nn.Module) else tracer.f_code.co_name


recompiles_log = find("_dynamo.guards:recompiles_log", logging.getLogger("treadle"), bool)
_describe_failure = find(
    "_dynamo.guards:get_guard_fail_reason_helper",
    None,
    probes.takes("guard_manager", "f_locals", "compile_id", "backend"),
)


def failed_guard(manager: Any, given: dict[str, Any]) -> str:
    """Dynamo's words for the first of a graph's guards that these locals fail."""
    with contextlib.suppress(Exception):
        text = _describe_failure(manager, given, "", None).removeprefix(": ").partition("\n")[0]
        return f"a guard failed: {text.partition('  #')[0].strip()}"
    return "a guard failed"


def why_traced_again(tracer: Any) -> str | None:
    """None if this backend has no earlier graph of the function."""
    backend = _innermost_backend(tracer.output.compiler_fn)
    for entry in _cache_entries(tracer.f_code):
        if _innermost_backend(entry.backend) == backend:
            return failed_guard(entry.guard_manager, tracer.f_locals)
    return None


# Raised through a backend to have Dynamo trace the function again.
RestartAnalysis: type[Exception] = find("_dynamo.exc:RestartAnalysis", Warning, _is_error)
# By default, AOTAutograd traces the backward pass under the autocast of the forward call.
# `aot_compile` would have it keep graphs in a cache of its own, which takes only Inductor's.
set_aot_autograd = _setter(
    "_functorch.config",
    backward_pass_autocast="off",
    force_autograd_cache=False,
    bundled_autograd_cache=False,
)

# What `nn.TransformerEncoderLayer` calls in eval mode.
encoder_layer: Callable[..., Any] = find(
    "_C:_VariableFunctions._transformer_encoder_layer_fwd", object()
)
