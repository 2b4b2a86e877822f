"""The private functions of PyTorch's that Treadle wraps, to change how its own graphs are traced.

Each wrapper leaves other traces alone. If a probe fails, PyTorch's function stays as it is.
"""

import logging
import os
import sys
from collections.abc import Callable, Collection, Mapping
from types import CodeType
from typing import Any

import torch

from treadle._bridge.probes import zeros
from treadle._compile import internals, probes
from treadle._compile.internals import find, works

graph_break: Callable[[str], None] = find("_dynamo:graph_break", None, probes.takes("msg"))
_build_variable = find(
    "_dynamo.variables.base:VariableTracker.build", None, probes.takes("tx", "value")
)
_tracer_class = find("_dynamo.symbolic_convert:InstructionTranslatorBase", None)
_inline = find(
    "_dynamo.symbolic_convert:InstructionTranslatorBase.inline_user_function_return",
    None,
    probes.takes("self", "fn", "args"),
)

Substitute = Callable[[Any], tuple[Any, ...] | None]
_substitutes: dict[CodeType, Substitute] = {}


def substitute_when_inlining(codes: Collection[CodeType], substitute: Substitute) -> bool:
    """Where Dynamo would trace one of `codes`, it asks `substitute(tracer)` for another function
    and that function's leading arguments. Returns whether this could be arranged.
    """
    if None in (graph_break, _build_variable, _inline) or not internals.can_tell_backend:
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


_inliner_class = find("_dynamo.symbolic_convert:InliningInstructionTranslator", None)
_find_globals = find(
    "_dynamo.symbolic_convert:InliningInstructionTranslator.get_globals_source_and_value",
    None,
    probes.takes("self", "name"),
)
_refuse = find("_dynamo.exc:unimplemented", None, probes.takes("gb_type", "context"))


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

    if None not in (_find_globals, _refuse) and internals.can_tell_backend:
        _inliner_class.get_globals_source_and_value = find_globals


_guard_builder = find(
    "_dynamo.guards:GuardBuilder",
    None,
    lambda kind: kind.EMPTY_NN_MODULE_HOOKS_DICT and kind.SEQUENCE_LENGTH,
)
_install_guard = find("_dynamo.guards:install_guard", None, probes.takes("guards"))


def guard_empty_hooks() -> None:
    """Has the graph that is being compiled notice a hook that is added later."""
    if (tracer := internals.current_tracer()) is None or None in (_guard_builder, _install_guard):
        return
    for guard in list(tracer.output.guards):
        if guard.create_fn is _guard_builder.EMPTY_NN_MODULE_HOOKS_DICT:
            _install_guard(guard.originating_source.make_guard(_guard_builder.SEQUENCE_LENGTH))


_dict_class = find(
    "_dynamo.variables.dicts:ConstDictVariable",
    None,
    lambda kind: (
        probes.takes("self", "tx", "arg")(kind.getitem_const_raise_exception_if_absent)
        and probes.takes("self", "tx", "args")(kind.install_dict_contains_guard)
    ),
)
_is_unguarded = find("_dynamo.symbolic_convert:is_stdlib", None, lambda test: test(os))
can_guard_lookups = None not in (_dict_class, _is_unguarded)


def guard_lookups(applies: Callable[[], bool]) -> None:
    """Wherever `applies()`. Dynamo guards neither a key that raised KeyError, nor `os.getenv`."""
    if not can_guard_lookups:
        return
    stock = _dict_class.getitem_const_raise_exception_if_absent

    def get(table: Any, tracer: Any, key: Any) -> Any:
        if table.source and table.maybe_getitem_const(key) is None and applies():
            table.install_dict_contains_guard(tracer, [key])
        return stock(table, tracer, key)

    def is_unguarded(module: object) -> Any:
        return _is_unguarded(module) and not (module is os and applies())

    _dict_class.getitem_const_raise_exception_if_absent = get
    vars(sys.modules[_is_unguarded.__module__])["is_stdlib"] = is_unguarded


_pick_conv_kernel = find(
    "_C:_select_conv_backend",
    None,
    lambda pick: (
        pick(*[zeros(1).view(1, 1, 1)] * 2, None, [1], [0], [1], False, [0], 1) is not None
        and probes.fake_mode().shape_env.suppress_guards
    ),
)


def pick_conv_kernels_unguarded(applies: Callable[[Any, Any], bool]) -> None:
    """While Dynamo compiles, wherever `applies(tracer, weight)`."""

    def pick(input: Any, weight: Any, *rest: Any, **keywords: Any) -> Any:
        tracer = internals.current_tracer()
        if tracer is None or not applies(tracer, weight):
            return _pick_conv_kernel(input, weight, *rest, **keywords)
        with tracer.output.shape_env.suppress_guards():
            return _pick_conv_kernel(input, weight, *rest, **keywords)

    if _pick_conv_kernel is not None:
        torch._C._select_conv_backend = pick


_number_class = find("fx.experimental.sym_node:SymNode", None)
_quotient_class = find("utils._sympy.functions:FloatTrueDiv", None)
_FLOAT_OPERATIONS = ("add", "sub", "mul", "int_truediv")


def _pin(number: Any) -> None:
    if not isinstance(number._expr, _quotient_class):
        number._expr, number._expr_cache = _quotient_class(number._expr, 1.0), None


def _pinning_works() -> bool:
    tenths = probes.symbolic_size(3) * 0.1
    _pin(tenths.node)
    is_kept = internals.expression_of(tenths * 10).has(_quotient_class)
    return is_kept and all(hasattr(_number_class, name) for name in _FLOAT_OPERATIONS)


# If not, Python computes each size that follows from a float.
can_pin_floats = works("SymNode._expr", _pinning_works) and internals.can_tell_backend


def pin_floats(applies: Callable[[], bool]) -> None:
    """Wherever `applies()`, divides each symbolic float by 1.0, which sympy cannot see through."""

    def pinning(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        def pinned(left: Any, right: Any) -> Any:
            result = operation(left, right)
            if result.is_float() and applies():
                _pin(result)
            return result

        return pinned

    for name in _FLOAT_OPERATIONS if can_pin_floats else ():
        setattr(_number_class, name, pinning(getattr(_number_class, name)))


_proxy_mode = find("fx.experimental.proxy_tensor:get_proxy_mode", None, lambda get: get() is None)
_REPEATED_OPERATIONS = ("add", "sub", "mul", "eq", "ne", "lt", "le", "gt", "ge", "and_", "or_")
_RESULTS = "treadle_results"


def _remembering(operation: Callable[..., Any], applies: Callable[[], bool]) -> Callable[..., Any]:
    def remembered(left: Any, right: Any) -> Any:
        shapes = left.shape_env
        results = getattr(shapes, _RESULTS, None)
        if results is None and shapes is not None and applies():
            results = vars(shapes)[_RESULTS] = {}
        is_plain = type(right) is _number_class and right.shape_env is shapes
        if results is None or not is_plain or _proxy_mode() is not None:
            return operation(left, right)
        if float in (left.pytype, right.pytype) or None in (left._hint, right._hint):
            return operation(left, right)
        key = operation, left._expr, right._expr, shapes._replacements_version_counter
        if (known := results.get(key)) is None:
            results[key] = vars(result := operation(left, right)).copy()
            return result
        result = object.__new__(_number_class)  # Tracers tell numbers apart by identity.
        vars(result).update(known)
        return result

    return remembered


def _remembering_works() -> bool:
    size, multiply = probes.symbolic_size(3).node, _remembering(_number_class.mul, lambda: True)
    first, second = multiply(size, size), multiply(size, size)
    return (
        first is not second
        and (second.hint, second.expr) == (9, size.expr**2)
        and len(getattr(size.shape_env, _RESULTS)) == 1
        and all(hasattr(_number_class, name) for name in _REPEATED_OPERATIONS)
    )


def remember_size_arithmetic(applies: Callable[[], bool]) -> None:
    """Wherever `applies()`, sympy works out each sum or comparison once, not for each tensor."""
    if internals.can_tell_backend and works("SymNode.shape_env", _remembering_works):
        for name in _REPEATED_OPERATIONS:
            setattr(_number_class, name, _remembering(getattr(_number_class, name), applies))


_describe_line = find(
    "_dynamo.symbolic_convert:InstructionTranslatorBase.get_line_of_code_header",
    None,
    probes.takes("self", "lineno"),
)
_call_log = find("_dynamo.output_graph:trace_call_log", None, lambda log: log.isEnabledFor)


def skip_unread_log_lines(applies: Callable[[], bool]) -> None:
    """For a log that is seldom on, Dynamo tokenizes each file that a traced function is in."""

    def describe(tracer: Any, lineno: int | None = None) -> Any:
        if lineno is None or _call_log.isEnabledFor(logging.DEBUG) or not applies():
            return _describe_line(tracer, lineno)
        return f"{tracer.f_code.co_filename}:{lineno} in {tracer.f_code.co_name}"

    if None not in (_describe_line, _call_log):
        _tracer_class.get_line_of_code_header = describe


_fake_mode_class = find("_subclasses.fake_tensor:FakeTensorMode", None)


def _dispatches_operators(dispatch: Callable[..., Any]) -> bool:
    mode, seen = probes.fake_mode(), []

    def spy(op: object, *rest: Any) -> Any:
        seen.append(op)
        return dispatch(mode, op, *rest)

    mode.dispatch, fake = spy, mode.from_tensor(zeros(2))
    with mode:
        fake.neg()
    return torch.ops.aten.neg.default in seen


_dispatch_fake = find(
    "_subclasses.fake_tensor:FakeTensorMode.dispatch", None, _dispatches_operators
)
# If not, a graph that needs a correction runs in PyTorch.
can_correct_fakes = _dispatch_fake is not None and internals.can_tell_backend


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

    if can_correct_fakes:
        _fake_mode_class.dispatch = dispatch


def call_while_tracing(tick: Callable[[], None]) -> None:
    """Once for each operator on fake tensors."""
    if not can_correct_fakes:
        return
    inner = _fake_mode_class.dispatch

    def dispatch(*arguments: Any, **named: Any) -> Any:
        tick()
        return inner(*arguments, **named)

    _fake_mode_class.dispatch = dispatch


_precompile = find(
    "_dynamo.aot_compile:aot_compile_fullgraph",
    None,
    probes.takes("model", "example_inputs", "hooks", "backend"),
)


def tell_backend_when_precompiling(is_ours: Callable[[object], bool]) -> None:
    """So `aot_compile` traces for the backend as `torch.compile` does."""

    def precompile(model: Any, example_inputs: Any, hooks: Any, backend: Any, **rest: Any) -> Any:
        ours = backend if is_ours(getattr(backend, "compiler_fn", backend)) else None
        token = internals.precompiling_backend.set(ours)
        try:
            return _precompile(model, example_inputs, hooks, backend, **rest)
        finally:
            internals.precompiling_backend.reset(token)

    if _precompile is not None:
        vars(sys.modules[_precompile.__module__])["aot_compile_fullgraph"] = precompile
