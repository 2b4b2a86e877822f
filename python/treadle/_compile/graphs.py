"""The compiled graphs of one module of a model that `optimize` has compiled."""

import gc
import traceback
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import cached_property
from threading import RLock
from types import FrameType, FunctionType
from typing import Any

import torch
from torch import nn

from treadle._compile import backend, fallback, internals
from treadle._compile.encoder import keep_padding_zero
from treadle._compile.instance_forward import call_forward
from treadle._compile.options import Options
from treadle._compile.structure import Structure
from treadle._compile.turns import taking_turns

# Autocast, gradients, optional arguments, and sizes of 1 each make another graph, so that ordinary
# use passes Dynamo's own limit of 8.
_MAX_GRAPHS = 64
# A model that keeps changing is left to Dynamo's guards, which tell more changes to be harmless.
_MAX_STRUCTURES = 6


class Graphs:
    """A compiled function for each structure of the module, such as `train` and `eval`."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._adding = RLock()
        self._known: list[tuple[Structure, Callable[..., Any]]] = []

    def current(self, module: nn.Module, args: Any, kwargs: Any) -> Callable[..., Any]:
        """For a `forward` with these arguments. It takes those of `call_forward`."""
        if not internals.can_take_guards_over:
            if not keep_padding_zero() and _has_encoder(module):
                return call_forward
            return self._guarded_by_dynamo
        if (compiled := self._find(module, args, kwargs)) is not None:
            return compiled
        with self._adding:
            return self._find(module, args, kwargs) or self._add(module)

    def _find(self, module: nn.Module, args: Any, kwargs: Any) -> Callable[..., Any] | None:
        for structure, compiled in self._known:
            if structure.holds(module):
                # Only Dynamo's guards can tell which of the model's tensors an argument is.
                is_own = structure.is_given_own_tensor(args, kwargs)
                return self._guarded_by_dynamo if is_own else compiled
        return self._guarded_by_dynamo if len(self._known) >= _MAX_STRUCTURES else None

    def _add(self, module: nn.Module) -> Callable[..., Any]:
        structure = Structure(module, "treadle_replaced", globals())
        options = {**asdict(self._options), "guard_filter_fn": structure.take_over}
        whole: set[str] = set()
        compiled = _Compiled(backend.backend_for(structure, whole), options, whole).call
        self._known.append((structure, compiled))
        return compiled

    @cached_property
    def _guarded_by_dynamo(self) -> Callable[..., Any]:
        return _Compiled(backend.backend, asdict(self._options), None).call


def _has_encoder(module: nn.Module) -> bool:
    return any(isinstance(part, nn.TransformerEncoder) for part in module.modules())


def _enter(self: nn.Module, treadle_replaced: Any, args: Any, kwargs: Any) -> Any:
    """Dynamo names the modules of a graph by their path from `self`."""
    return call_forward(self, treadle_replaced, args, kwargs)


class _Compiled:
    """`_enter` under Dynamo, whose way in and out costs more than its guards do.

    That way prepares for compiling, which a call cannot need if it passes the guards of a `whole`
    graph. So such a call goes straight to the code that Dynamo wrote.
    """

    def __init__(
        self, compiler: Callable[..., Any], options: dict[str, Any], whole: set[str] | None
    ) -> None:
        """With None for `whole`, every call goes through Dynamo."""
        # Dynamo keeps graphs on the code object. With one of its own, no other model tries them.
        self._code = _enter.__code__.replace()
        enter = FunctionType(self._code, globals())
        limits: dict[str, Any] = {"recompile_limit": _MAX_GRAPHS, "isolate_recompiles": True}
        compiled = torch.compile(enter, backend=compiler, options=options, dynamic=True, **limits)
        self._compiled = internals.with_model_settings(compiled)
        self._whole = whole
        self._compiling = RLock()
        self._makes_no_graphs = False  # Any more, as when Dynamo has reached its limit.
        self._failure: str | None = None  # Of Dynamo's, on a call that PyTorch can run.

    def call(self, module: nn.Module, replaced: Any, args: Any, kwargs: Any) -> Any:
        arguments = module, replaced, args, kwargs
        given = {"self": module, "treadle_replaced": replaced, "args": args, "kwargs": kwargs}
        if (run := self._way_without_compiling(given)) is None:
            with taking_turns(self._compiling):
                if (run := self._way_without_compiling(given)) is None:
                    return self._compile_and_run(*arguments)
        return run(*arguments)

    def _way_without_compiling(self, given: dict[str, Any]) -> Callable[..., Any] | None:
        if self._whole is None or (entries := internals.rewritten_codes(self._code)) is None:
            return self._through_dynamo
        for code, guards in entries:
            if code and not self._whole.isdisjoint(code.co_names) and guards.check(given):
                return FunctionType(code, globals())
        is_known = self._makes_no_graphs or any(guards.check(given) for _, guards in entries)
        return self._through_dynamo if is_known else None

    def _compile_and_run(self, *arguments: Any) -> Any:
        before = len(internals.rewritten_codes(self._code) or ())
        result = self._through_dynamo(*arguments)
        self._makes_no_graphs = len(internals.rewritten_codes(self._code) or ()) == before
        return result

    def _through_dynamo(self, *arguments: Any) -> Any:
        if self._failure is not None:
            return fallback.in_pytorch(call_forward, self._failure)(*arguments)
        graph_count = backend.graph_count
        try:
            result = self._compiled(*arguments)
        except internals.DynamoError as error:
            if any(frame.f_code.co_name == _enter.__name__ for frame in _frames_of(error)):
                raise  # After a graph break, part of the call has run.
            failure = error
        else:
            if backend.graph_count != graph_count:
                gc.collect()  # What tracing leaves behind would keep the model alive.
            return result
        result = call_forward(*arguments)  # For bad input, this raises PyTorch's own error.
        self._failure = fallback.reason_for(failure)
        return result


def _frames_of(error: Exception) -> Iterator[FrameType]:
    return (frame for frame, _ in traceback.walk_tb(error.__traceback__))
