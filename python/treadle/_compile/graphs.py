"""The compiled graphs of one module of a model that `optimize` has compiled."""

import functools
import logging
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from threading import RLock
from types import CodeType, FrameType, FunctionType
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from treadle._compile import backend, causes, fallback, garbage, internals, patches
from treadle._compile.encoder import keep_padding_zero
from treadle._compile.instance_forward import call_forward
from treadle._compile.options import Options
from treadle._compile.structure import Structure
from treadle._compile.turns import taking_turns

if TYPE_CHECKING:
    from treadle._compile.cache.loading import Loaded

# Autocast, gradients, optional arguments, and sizes of 1 each make another graph, so that ordinary
# use passes Dynamo's own limit of 8.
_MAX_GRAPHS = 64
# A model that keeps changing is left to Dynamo's guards, which tell more changes to be harmless.
_MAX_STRUCTURES = 6


class Graphs:
    """A compiled function for each structure of the module, such as `train` and `eval`."""

    def __init__(self, options: Options, cache: str | None) -> None:
        self._options = options
        self._cache: Path | None = None
        self._adding = RLock()
        self._known: list[tuple[Structure, Callable[..., Any]]] = []
        self._by_dynamo: Callable[..., Any] | None = None
        if cache is not None and internals.can_take_guards_over and patches.can_guard_lookups:
            self._cache = Path(cache)
        elif cache is not None:
            releases = " or ".join(internals.TESTED_RELEASES)
            logging.getLogger("treadle").warning("treadle: the cache needs PyTorch %s", releases)

    def current(self, module: nn.Module, args: Any, kwargs: Any) -> Callable[..., Any]:
        """For a `forward` with these arguments. It takes those of `call_forward`."""
        if not internals.can_take_guards_over:
            if not keep_padding_zero() and _has_encoder(module):
                return call_forward
            return self._guarded_by_dynamo(causes.FIRST_CALL)
        if (compiled := self._find(module, args, kwargs)) is not None:
            return compiled
        with self._adding:
            return self._find(module, args, kwargs) or self._add(module)

    def _find(self, module: nn.Module, args: Any, kwargs: Any) -> Callable[..., Any] | None:
        for structure, compiled in self._known:
            if structure.holds(module):
                # Only Dynamo's guards can tell which of the model's tensors an argument is.
                if structure.is_given_own_tensor(args, kwargs):
                    return self._guarded_by_dynamo("an argument is one of its own tensors")
                return compiled
        if len(self._known) >= _MAX_STRUCTURES:
            return self._guarded_by_dynamo(f"it has changed {_MAX_STRUCTURES} times")
        return None

    def _add(self, module: nn.Module) -> Callable[..., Any]:
        reason = self._known[-1][0].change(module) if self._known else causes.FIRST_CALL
        structure = Structure(module, "treadle_replaced", globals())
        compiled = _Compiled(self._options, reason, structure, self._cache).call
        self._known.append((structure, compiled))
        return compiled

    def _guarded_by_dynamo(self, reason: str) -> Callable[..., Any]:
        if self._by_dynamo is None:
            with self._adding:
                self._by_dynamo = self._by_dynamo or _Compiled(self._options, reason).call
        return self._by_dynamo


def _has_encoder(module: nn.Module) -> bool:
    return any(isinstance(part, nn.TransformerEncoder) for part in module.modules())


def _enter(self: nn.Module, treadle_replaced: Any, args: Any, kwargs: Any) -> Any:
    """Dynamo names the modules of a graph by their path from `self`."""
    return call_forward(self, treadle_replaced, args, kwargs)


def _filter_guards(structure: Structure, guards: Sequence[Any]) -> list[bool]:
    if (draft := backend.current_draft.get()) is not None:
        draft.add_guards(guards)
    return structure.take_over(guards)


class _Compiled:
    """`_enter` under Dynamo, whose way in and out costs more than its guards do.

    That way prepares for compiling, which a call cannot need if it passes the guards of a `whole`
    graph. So such a call goes straight to the code that Dynamo wrote.
    """

    def __init__(
        self,
        settings: Options,
        reason: str,
        structure: Structure | None = None,
        cache: Path | None = None,
    ) -> None:
        """`reason` is that of the first graph. With no structure, each call goes through Dynamo."""
        self._reason: str | None = reason
        self._settings, self._structure, self._cache = settings, structure, cache
        self._whole: set[str] = set()
        self._loaded: list[Loaded] = []
        compiler: Callable[..., Any] = backend.backend
        options = asdict(settings)
        if structure is not None:
            compiler = backend.backend_for(structure, self._whole)
            options["guard_filter_fn"] = functools.partial(_filter_guards, structure)
        # Dynamo keeps graphs on the code object. With one of its own, no other model tries them.
        self._code = _enter.__code__.replace()
        enter = FunctionType(self._code, globals())
        limits: dict[str, Any] = {"recompile_limit": _MAX_GRAPHS, "isolate_recompiles": True}
        compiled = torch.compile(enter, backend=compiler, options=options, dynamic=True, **limits)
        self._compiled = internals.with_model_settings(compiled)
        self._compiling = RLock()
        self._makes_no_graphs = False  # Any more, as when Dynamo has reached its limit.
        self._failure: str | None = None  # Of Dynamo's, on a call that PyTorch can run.

    def call(self, module: nn.Module, replaced: Any, args: Any, kwargs: Any) -> Any:
        arguments = module, replaced, args, kwargs
        given = {"self": module, "treadle_replaced": replaced, "args": args, "kwargs": kwargs}
        if (run := self._find_compiled(given)) is None:
            with taking_turns(self._compiling):
                if (run := self._find_compiled(given)) is None:
                    return self._load_or_compile(given)
        return run(*arguments)

    def _find_compiled(self, given: dict[str, Any]) -> Callable[..., Any] | None:
        for checks, run in self._loaded:
            if internals.runs_known_graphs() and checks.check(given):
                return run
        if self._structure is None or (entries := internals.rewritten_codes(self._code)) is None:
            return self._through_dynamo
        for code, guards in entries:
            if code and not self._whole.isdisjoint(code.co_names) and guards.check(given):
                return FunctionType(code, globals())
        is_known = self._makes_no_graphs or any(guards.check(given) for _, guards in entries)
        return self._through_dynamo if is_known else None

    def _load_or_compile(self, given: dict[str, Any]) -> Any:
        with garbage.collector_paused():
            if self._cache is None or self._structure is None:
                return self._compile_and_run(given, None)
            # These need a tested release of PyTorch.
            from treadle._compile.cache import draft, entry, loading

            if (key := entry.key_of(given, self._settings)) is None:
                return self._compile_and_run(given, None)
            load, collections = internals.with_model_settings(loading.load), garbage.collections()
            loaded = load(self._cache, key, given, self._structure, self._settings)
            garbage.collect_since(collections)
            if loaded is None:
                result = self._compile_and_run(given, made := draft.Draft(globals()))
                made.save(self._cache, key, given["self"], filter(None, self._codes()))
                return result
            self._loaded, self._reason = [loaded, *self._loaded], None
        return loaded.run(*given.values())

    def _compile_and_run(self, given: dict[str, Any], draft: backend.Draft | None) -> Any:
        before = len(self._codes())
        if self._loaded and not before:  # Dynamo knows of no earlier graph.
            self._reason = internals.failed_guard(self._loaded[0].checks.guard_manager, given)
        token = backend.current_draft.set(draft)
        try:
            result = self._through_dynamo(*given.values())
        finally:
            backend.current_draft.reset(token)
        self._makes_no_graphs = len(self._codes()) == before
        return result

    def _codes(self) -> list[CodeType | None]:
        return [code for code, _ in internals.rewritten_codes(self._code) or ()]

    def _through_dynamo(self, *arguments: Any) -> Any:
        if self._failure is not None:
            return fallback.in_pytorch(call_forward, self._failure)(*arguments)
        reason, self._reason = self._reason, None
        graph_count, collections = backend.graph_count, garbage.collections()
        try:
            with causes.compiling(arguments[0], reason) if reason else nullcontext():
                result = self._compiled(*arguments)
        except internals.DynamoError as error:
            if any(frame.f_code.co_name == _enter.__name__ for frame in _frames_of(error)):
                raise  # After a graph break, part of the call has run.
            failure = error
        else:
            if backend.graph_count != graph_count:
                # What tracing leaves behind would keep the model alive.
                garbage.collect_since(collections)
            return result
        result = call_forward(*arguments)  # For bad input, this raises PyTorch's own error.
        self._failure = fallback.reason_for(failure)
        return result


def _frames_of(error: Exception) -> Iterator[FrameType]:
    return (frame for frame, _ in traceback.walk_tb(error.__traceback__))
