"""Compiles a model in place, through a `forward` attribute on the instances that users call.

`Module.compile` misses callers of `forward` itself, and is lost in a copy. A new class would
confuse libraries that look models up by their class.
"""

from collections.abc import Collection, Iterator
from threading import RLock
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.nn.parameter import is_lazy

from treadle._bridge.internals import has_global_hooks, in_fx_trace, in_jit_trace, in_transform
from treadle._compile.exclusion import marked_as_excluded
from treadle._compile.garbage import collector_paused
from treadle._compile.instance_forward import InstanceForward, call_forward
from treadle._compile.options import Options
from treadle._compile.turns import taking_turns

if TYPE_CHECKING:
    from treadle._compile.graphs import Graphs


def compile_in_place(
    model: nn.Module, excluded: Collection[nn.Module], options: Options, cache: str | None
) -> None:
    for module in dict.fromkeys(_entry_points(model)):
        if module not in excluded and _has_forward(module):
            CompiledForward(options, cache).install(module)
    if model not in excluded:
        for module in filter(_has_forward, excluded):
            _ExcludedForward().install(module)


def _entry_points(model: nn.Module) -> Iterator[nn.Module]:
    """The model, and those of its parts that methods such as `encode` and `generate` call."""
    yield model
    if not _has_forward(model):
        for child in model.children():
            yield from _entry_points(child)
    elif type(model) is not nn.Sequential:
        yield from (child for child in model.children() if any(True for _ in child.parameters()))
    # The models of transformers nest: an adapter holds a model, which holds an encoder.
    yield from (module for module in model.modules() if hasattr(type(module), "main_input_name"))


def _has_forward(module: nn.Module) -> bool:
    if isinstance(module, torch.jit.ScriptModule):
        return False
    return "forward" in vars(module) or type(module).forward is not nn.Module.forward


class _ExcludedForward(InstanceForward):
    __slots__ = ()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not (is_compiling() and self.is_active):
            return call_forward(self.module(), self.replaced, args, kwargs)
        with marked_as_excluded():
            return call_forward(self.module(), self.replaced, args, kwargs)


class CompiledForward(InstanceForward):
    __slots__ = ("_first_call", "_graphs")

    cache: str | None = None

    def __init__(self, options: Options, cache: str | None) -> None:
        self.options = options
        if cache is not None:  # Without one, a pickle has the attributes of format 1.
            self.cache = cache

    def drop_graphs(self) -> None:
        self._graphs: Graphs | None = None
        self._first_call: RLock | None = RLock()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        module = self.module()
        if is_dynamo_compiling() or not self.is_active:
            return call_forward(module, self.replaced, args, kwargs)
        if (lock := self._first_call) is None:
            return self._call(module, args, kwargs)
        with collector_paused():
            from treadle._compile import graphs  # It imports Dynamo, which `restore` must not.

        with taking_turns(lock):
            if self._first_call is not None:
                if self._graphs is None:
                    self._graphs = graphs.Graphs(self.options, self.cache)
                return self._call_first(module, args, kwargs)
        return self._call(module, args, kwargs)

    def _call_first(self, module: nn.Module, args: Any, kwargs: Any) -> Any:
        # Lazy modules cannot make their weights from symbolic sizes.
        if _must_run_as_it_is() or any(map(is_lazy, (*module.parameters(), *module.buffers()))):
            return call_forward(module, self.replaced, args, kwargs)
        result = self._call(module, args, kwargs)
        self._first_call = None
        return result

    def _call(self, module: nn.Module, args: Any, kwargs: Any) -> Any:
        if (graphs := self._graphs) is None or _must_run_as_it_is():
            return call_forward(module, self.replaced, args, kwargs)
        return graphs.current(module, args, kwargs)(module, self.replaced, args, kwargs)


def _must_run_as_it_is() -> object:
    is_traced = is_compiling() or in_jit_trace() or in_fx_trace() or in_transform()
    return is_traced or has_global_hooks()  # A graph can miss one that is added after it.
