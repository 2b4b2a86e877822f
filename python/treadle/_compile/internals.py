"""Every private PyTorch name that needs Dynamo, each with a slower but correct stand-in."""

import pkgutil
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from types import CodeType
from typing import Any

import torch

from treadle._torch.internals import in_dispatch_mode

# The names that this release of PyTorch lacks. A test keeps it empty.
missing: list[str] = []


def _find(path: str, stand_in: Any) -> Any:
    try:
        return pkgutil.resolve_name(f"torch.{path}")
    except (ImportError, AttributeError):
        missing.append(path)
        return stand_in


def _setter(config: str, **settings: object) -> Callable[[], Callable[[], None]]:
    """A function that changes this thread's settings, and returns one that changes them back."""
    known = {
        name: value
        for name, value in settings.items()
        if _find(f"{config}:{name}", None) is not None
    }
    make = _find(f"{config}:_make_closure_patcher", lambda **_: lambda: lambda: None)
    setter: Callable[[], Callable[[], None]] = make(**known)
    return setter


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


_eval_frame = _find("_dynamo:eval_frame", None)
_frame_callback = _find("_C:_dynamo.eval_frame.get_eval_frame_callback", lambda: True)
_cache_entries = _find("_C:_dynamo.eval_frame._debug_get_cache_entry_list", lambda _: [])

# What a guard means cannot be probed, so only on the releases that `make release-check` tests does
# Treadle check guards in Dynamo's place, or go around Dynamo.
TESTED_RELEASES = ("2.13.0", "2.14.1")
can_take_guards_over = torch.__version__.partition("+")[0] in TESTED_RELEASES


def rewritten_codes(code: CodeType) -> list[tuple[CodeType | None, Any]] | None:
    """What Dynamo may run in place of `code`, each with guards that `check` a dictionary of locals.

    None where Dynamo would do more than to choose among them.
    """
    if not can_take_guards_over or _frame_callback() is not None or in_dispatch_mode():
        return None
    if _eval_frame._stance.stance != "default":
        return None
    return [(entry.code, entry.guard_manager.root) for entry in _cache_entries(code)]


def name_if_whole(gm: Any) -> str | None:
    """The global by which Dynamo's code will call this graph, unless it ends in a graph break."""
    reason = getattr(gm, "compile_subgraph_reason", None)
    return None if getattr(reason, "graph_break", True) else gm.meta.get("backend_id")


graph_break: Callable[[str], None] = _find("_dynamo:graph_break", None)
_innermost_backend = _find("_dynamo.eval_frame:innermost_backend", None)
_build_variable = _find("_dynamo.variables.base:VariableTracker.build", None)
_tracer_class = _find("_dynamo.symbolic_convert:InstructionTranslatorBase", None)
_inline = _find(
    "_dynamo.symbolic_convert:InstructionTranslatorBase.inline_user_function_return", None
)


def backend_of(tracer: Any) -> tuple[object, Mapping[str, Any] | None]:
    """The function that will compile what Dynamo is tracing, and its `options`."""
    backend = _innermost_backend(tracer.output.compiler_fn)
    return getattr(backend, "compiler_fn", backend), getattr(backend, "kwargs", {}).get("options")


Substitute = Callable[[Any], tuple[Any, ...] | None]
_substitutes: dict[CodeType, Substitute] = {}


def substitute_when_inlining(
    codes: Collection[CodeType], substitute: Substitute
) -> bool:
    """Where Dynamo would trace one of `codes`, it asks `substitute(tracer)` for another function
    and that function's leading arguments. Returns whether this could be arranged.
    """
    if None in (graph_break, _innermost_backend, _build_variable, _inline):
        return False

    def inline(tracer: Any, function: Any, args: Any, *rest: Any, **keywords: Any) -> Any:
        choose = _substitutes.get(function.get_code())
        if choose is not None and (other := choose(tracer)) is not None:
            function, *leading = (_build_variable(tracer, part) for part in other)
            args = [*leading, *args]
        return _inline(tracer, function, args, *rest, **keywords)

    _substitutes.update(dict.fromkeys(codes, substitute))
    _tracer_class.inline_user_function_return = inline
    return True


_inliner_class = _find("_dynamo.symbolic_convert:InliningInstructionTranslator", None)
_find_globals = _find(
    "_dynamo.symbolic_convert:InliningInstructionTranslator.get_globals_source_and_value", None
)


def accept_unlisted_modules(applies: Callable[[Any], bool]) -> None:
    """Dynamo imports the module of a function that it inlines, by the `__name__` of its globals.

    That fails, or finds another module, for a file that was only run, as `torch.hub` does. So
    wherever `applies(tracer)`, it is shown those globals without their name.
    """

    def find_globals(tracer: Any, name: str) -> Any:
        scope = tracer.f_globals
        module = scope.get("__name__")
        is_listed = module is None or getattr(sys.modules.get(module), "__dict__", None) is scope
        if is_listed or not applies(tracer):
            return _find_globals(tracer, name)
        if tracer.current_instruction.opname == "STORE_GLOBAL":
            _refuse(
                gb_type="Store to a global of a module that cannot be imported",
                context=name,
                explanation="Dynamo stores only to modules.",
                hints=[],
            )
        del scope["__name__"]
        try:
            return _find_globals(tracer, name)
        finally:
            scope["__name__"] = module

    if None not in (_find_globals, _refuse, _innermost_backend):
        _inliner_class.get_globals_source_and_value = find_globals


_refuse = _find("_dynamo.exc:unimplemented", None)
_guard_builder = _find("_dynamo.guards:GuardBuilder", None)
_install_guard = _find("_dynamo.guards:install_guard", None)
_get_data = _find("_C:_autograd._get_data_attr", None)
# What Dynamo raises when it cannot compile a function.
DynamoError: type[Exception] = _find("_dynamo.exc:TorchDynamoException", RuntimeError)


def guard_empty_hooks() -> None:
    """Has the graph that is being compiled notice a hook that is added later."""
    if (tracer := getattr(_current_tracer, "current_tx", None)) is None:
        return
    for guard in list(tracer.output.guards):
        if guard.create_fn_name() == "EMPTY_NN_MODULE_HOOKS_DICT":
            _install_guard(guard.originating_source.make_guard(_guard_builder.SEQUENCE_LENGTH))


def assigns_data(node: Any) -> bool:
    """For a node of Dynamo's graph, which spells `tensor.data = other` with this."""
    return node.target is torch.Tensor.set_


def reads_data(node: Any) -> bool:
    return node.target is _get_data


_counters = _find("_dynamo.utils:counters", {})
_break_reasons = _find("_dynamo.utils:graph_break_reasons", [])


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


# These have no stand-in: every backend that works on PyTorch's operators is built on them.
aot_autograd = _find("_dynamo.backends.common:aot_autograd", None)
_operator_class = _find("_ops:OpOverload", None)
_tracing_context = _find("_guards:TracingContext", None)


def boxed(function: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    """Tells AOTAutograd that the function takes its inputs as one list."""
    vars(function)["_boxed_call"] = True
    return function


def model_input_places() -> list[int]:
    """Which inputs of the graph that is being compiled are parameters and buffers."""
    metadata = getattr(_tracing_context.try_get(), "fw_metadata", None)
    return list(getattr(metadata, "static_input_indices", ()))


def written_input_places() -> list[int]:
    """Which inputs the graph that is being compiled writes to."""
    metadata = getattr(_tracing_context.try_get(), "fw_metadata", None)
    return list(getattr(metadata, "mutated_inp_runtime_indices", ()))


def needs_no_wrappers(graph: Any, original: Any, inputs: Sequence[Any]) -> bool:
    """Whether the inference graph that is being compiled takes and gives just what Dynamo's does.

    The wrappers write to inputs, rebuild aliases and subclasses, and turn off autocast and grad.
    """

    def arity(gm: Any) -> tuple[int, int]:
        return len(gm.graph.find_nodes(op="placeholder")), len(gm.graph.output_node().args[0])

    metadata = getattr(_tracing_context.try_get(), "fw_metadata", None)
    chores = ("num_mutated_inp_runtime_indices", "num_outputs_aliased", "tokens")
    tensors = [each for each in inputs if isinstance(each, torch.Tensor)]
    return (
        not any(getattr(metadata, name, True) for name in chores)
        and getattr(metadata, "grad_enabled_mutation", True) is None
        and arity(graph) == arity(original)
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


_current_tracer = _find("_dynamo.symbolic_convert:tls", None)
_pick_conv_kernel = _find("_C:_select_conv_backend", None)


def pick_conv_kernels_unguarded(applies: Callable[[Any, Any], bool]) -> None:
    """While Dynamo compiles, wherever `applies(tracer, weight)`."""

    def pick(input: Any, weight: Any, *rest: Any, **keywords: Any) -> Any:
        tracer = getattr(_current_tracer, "current_tx", None)
        if tracer is None or not applies(tracer, weight):
            return _pick_conv_kernel(input, weight, *rest, **keywords)
        with tracer.output.shape_env.suppress_guards():
            return _pick_conv_kernel(input, weight, *rest, **keywords)

    if None not in (_pick_conv_kernel, _innermost_backend):
        torch._C._select_conv_backend = pick


# A number that changes whenever the dictionary does. The stand-in's is never the same twice.
dict_version: Callable[[dict[Any, Any]], int] = _find(
    "_C:_dynamo.guards.dict_version", lambda _: time.perf_counter_ns()
)


def subject_of_guard(guard: Any) -> Any:
    """The key or attribute that it is about, or the other name for the same object."""
    (subject,) = guard.orig_guard.create_fn.keywords.values()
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


# Raised through a backend to have Dynamo trace the function again.
RestartAnalysis: type[Exception] = _find("_dynamo.exc:RestartAnalysis", Exception)
# By default, AOTAutograd traces the backward pass under the autocast of the forward call.
trace_backward_without_autocast = _setter("_functorch.config", backward_pass_autocast="off")

_number_class = _find("fx.experimental.sym_node:SymNode", None)
_quotient_class = _find("utils._sympy.functions:FloatTrueDiv", None)
can_pin_floats = None not in (_number_class, _quotient_class, _current_tracer, _innermost_backend)


def pin_floats(applies: Callable[[], bool]) -> None:
    """Wherever `applies()`, divides each symbolic float by 1.0, which sympy cannot see through."""

    def pinning(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        def pinned(left: Any, right: Any) -> Any:
            result = operation(left, right)
            if result.is_float() and not isinstance(result._expr, _quotient_class) and applies():
                result._expr, result._expr_cache = _quotient_class(result._expr, 1.0), None
            return result

        return pinned

    for name in ("add", "sub", "mul", "int_truediv") if can_pin_floats else ():
        setattr(_number_class, name, pinning(getattr(_number_class, name)))


_fake_mode_class = _find("_subclasses.fake_tensor:FakeTensorMode", None)
_dispatch_fake = _find("_subclasses.fake_tensor:FakeTensorMode.dispatch", None)


def correct_fake_results(
    corrections: Mapping[object, Callable[..., Any]], applies: Callable[[], bool]
) -> None:
    """Wherever `applies()`, an operator's fake result is `corrections[op](result, *arguments)`."""

    def dispatch(mode: Any, op: Any, types: Any, args: Any = (), *rest: Any, **named: Any) -> Any:
        result = _dispatch_fake(mode, op, types, args, *rest, **named)
        if op not in corrections or not applies():
            return result
        with mode:
            return corrections[op](result, *args)

    if _dispatch_fake is not None:
        _fake_mode_class.dispatch = dispatch


# What `nn.TransformerEncoderLayer` calls in eval mode.
encoder_layer: Callable[..., Any] = _find(
    "_C:_VariableFunctions._transformer_encoder_layer_fwd", object()
)
