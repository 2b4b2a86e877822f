"""The compiled graphs of one module of a model that `optimize` has compiled."""

import types
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch
from torch import nn

from treadle._compile.backend import backend, backend_for
from treadle._compile.in_place import call_forward
from treadle._compile.internals import with_model_settings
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

    def current(self) -> Callable[..., Any]:
        """It takes the arguments of `call_forward`."""
        for structure, compiled in self._known:
            if structure.holds():
                return compiled
        structure = Structure(self._module, "treadle_replaced", globals())
        options = asdict(self._options)
        if len(self._known) < _MAX_STRUCTURES:
            options["guard_filter_fn"] = structure.take_over
            compiled = _compile(backend_for(structure), options)
        else:
            compiled = _compile(backend, options)
        self._known.append((structure, compiled))
        return compiled


def _enter(self: nn.Module, treadle_replaced: Any, args: Any, kwargs: Any) -> Any:
    """Dynamo names the modules of a graph by their path from `self`."""
    return call_forward(self, treadle_replaced, args, kwargs)


def _compile(backend: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    # Dynamo keeps graphs on the code object. With one of its own, a model's graphs go when it does.
    enter = types.FunctionType(_enter.__code__.replace(), _enter.__globals__)
    limits: dict[str, Any] = {"recompile_limit": _MAX_GRAPHS, "isolate_recompiles": True}
    compiled = torch.compile(enter, backend=backend, options=options, dynamic=True, **limits)
    return with_model_settings(compiled)
