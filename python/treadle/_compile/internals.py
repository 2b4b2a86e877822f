"""Every private PyTorch name that needs Dynamo, each with a slower but correct stand-in."""

import pkgutil
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from types import CodeType
from typing import Any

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


def substitute_when_inlining(
    codes: Collection[CodeType], substitute: Callable[[Any], tuple[Any, ...] | None]
) -> bool:
    """Where Dynamo would trace one of `codes`, it asks `substitute(tracer)` for another function
    and that function's leading arguments. Returns whether this could be arranged.
    """
    if None in (graph_break, _innermost_backend, _build_variable, _inline):
        return False

    def inline(tracer: Any, function: Any, args: Any, *rest: Any, **keywords: Any) -> Any:
        if function.get_code() in codes and (other := substitute(tracer)) is not None:
            function, *leading = (_build_variable(tracer, part) for part in other)
            args = [*leading, *args]
        return _inline(tracer, function, args, *rest, **keywords)

    _tracer_class.inline_user_function_return = inline
    return True


_counters = _find("_dynamo.utils:counters", {})


def graph_breaks() -> Counter[str]:
    """Dynamo's message for each break so far, and for each function that it gave up on."""
    return Counter(_counters.get("graph_break")) + Counter(_counters.get("unimplemented"))
