"""The compiled graphs of one module of a model that `optimize` has compiled."""

from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property
from types import FunctionType
from typing import Any

import torch
from torch import nn

from treadle._compile import internals
from treadle._compile.backend import backend, backend_for
from treadle._compile.in_place import call_forward
from treadle._compile.options import Options
from treadle._compile.structure import Structure

# Autocast, gradients, optional arguments, and sizes of 1 each make another graph, so that ordinary
# use passes Dynamo's own limit of 8.
_MAX_GRAPHS = 64
# A model that keeps changing is left to Dynamo's guards, which tell more changes to be harmless.
_MAX_STRUCTURES = 6


class Graphs:
    """A compiled function for each structure of the module, such as `train` and `eval`."""

    def __init__(self, module: nn.Module, options: Options) -> None:
        self._module, self._options = module, options
        self._known: list[tuple[Structure, Callable[..., Any]]] = []

    def current(self, args: Any, kwargs: Any) -> Callable[..., Any]:
        """For a `forward` with these arguments. It takes those of `call_forward`."""
        for structure, compiled in self._known:
            if structure.holds():
                # Only Dynamo's guards can tell which of the model's tensors an argument is.
                is_own = structure.has_any_tensor(map(id, (*args, *kwargs.values())))
                return self._guarded_by_dynamo if is_own else compiled
        if len(self._known) >= _MAX_STRUCTURES:
            return self._guarded_by_dynamo
        structure = Structure(self._module, "treadle_replaced", globals())
        options = {**asdict(self._options), "guard_filter_fn": structure.take_over}
        whole: set[str] = set()
        compiled = _Compiled(backend_for(structure, whole), options, whole).call
        self._known.append((structure, compiled))
        return compiled

    @cached_property
    def _guarded_by_dynamo(self) -> Callable[..., Any]:
        return _Compiled(backend, asdict(self._options), set()).call


def _enter(self: nn.Module, treadle_replaced: Any, args: Any, kwargs: Any) -> Any:
    """Dynamo names the modules of a graph by their path from `self`."""
    return call_forward(self, treadle_replaced, args, kwargs)


class _Compiled:
    """`_enter` under Dynamo, whose way in and out costs more than its guards do.

    That way prepares for compiling, which a call cannot need if it passes the guards of a `whole`
    graph. So such a call goes straight to the code that Dynamo wrote.
    """

    def __init__(
        self, backend: Callable[..., Any], options: dict[str, Any], whole: set[str]
    ) -> None:
        # Dynamo keeps graphs on the code object. With one of its own, a model's graphs go with it.
        self._code = _enter.__code__.replace()
        enter = FunctionType(self._code, globals())
        limits: dict[str, Any] = {"recompile_limit": _MAX_GRAPHS, "isolate_recompiles": True}
        compiled = torch.compile(enter, backend=backend, options=options, dynamic=True, **limits)
        self._through_dynamo = internals.with_model_settings(compiled)
        self._whole = whole

    def call(self, module: nn.Module, replaced: Any, args: Any, kwargs: Any) -> Any:
        given = {"self": module, "treadle_replaced": replaced, "args": args, "kwargs": kwargs}
        for code, guards in internals.rewritten_codes(self._code):
            if code and not self._whole.isdisjoint(code.co_names) and guards.check(given):
                return FunctionType(code, globals())(module, replaced, args, kwargs)
        return self._through_dynamo(module, replaced, args, kwargs)
