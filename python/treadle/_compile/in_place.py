"""Compiles a model in place, through a `forward` attribute on the instances that users call.

`Module.compile` misses callers of `forward` itself, and is lost in a copy. A new class would
confuse libraries that look models up by their class.
"""

import types
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch.compiler import is_compiling
from torch.nn.parameter import is_lazy

from treadle._compile.exclusion import marked_as_excluded
from treadle._compile.options import Options
from treadle._torch.internals import has_global_hooks, in_fx_trace, in_jit_trace, in_transform

if TYPE_CHECKING:
    from treadle._compile.graphs import Graphs

_FUNCTION_ATTRIBUTES = ("__name__", "__qualname__", "__annotations__", "__code__", "__defaults__")


def compile_in_place(model: nn.Module, excluded: Collection[nn.Module], options: Options) -> None:
    for module in dict.fromkeys(_entry_points(model)):
        if module not in excluded and _has_forward(module):
            vars(module)["forward"] = CompiledForward(module, options)
    if model not in excluded:
        for module in filter(_has_forward, excluded):
            vars(module)["forward"] = _ExcludedForward(module)


def restore_forward(module: nn.Module) -> None:
    if isinstance(forward := vars(module).get("forward"), _Forward):
        del vars(module)["forward"]
        if forward.replaced is not None:
            vars(module)["forward"] = forward.replaced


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


def call_forward(module: nn.Module, replaced: Any, args: Any, kwargs: Any) -> Any:
    """`replaced` is the `forward` attribute that the instance had before, if it had one."""
    if replaced is None:
        return type(module).forward(module, *args, **kwargs)
    return replaced(*args, **kwargs)


class _Forward:
    """Stands for a module's `forward`, and looks like it to `inspect`."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.replaced = vars(module).get("forward")

    @property
    def __wrapped__(self) -> Any:
        return self.replaced or types.MethodType(type(self.module).forward, self.module)

    def __getattr__(self, name: str) -> Any:
        if name not in _FUNCTION_ATTRIBUTES:
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)


class _ExcludedForward(_Forward):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not is_compiling():
            return call_forward(self.module, self.replaced, args, kwargs)
        with marked_as_excluded():
            return call_forward(self.module, self.replaced, args, kwargs)


class CompiledForward(_Forward):
    def __init__(self, module: nn.Module, options: Options) -> None:
        super().__init__(module)
        self.options = options
        self._graphs: Graphs | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        is_traced = is_compiling() or in_jit_trace() or in_fx_trace() or in_transform()
        if is_traced or has_global_hooks():  # A graph can miss one that is added after it.
            return call_forward(self.module, self.replaced, args, kwargs)
        if self._graphs is None:
            # Lazy modules cannot make their weights from symbolic sizes.
            if any(map(is_lazy, (*self.module.parameters(), *self.module.buffers()))):
                return call_forward(self.module, self.replaced, args, kwargs)
            from treadle._compile import graphs  # It imports Dynamo, which `restore` must not.

            self._graphs = graphs.Graphs(self.module, self.options)
        return self._graphs.current(args, kwargs)(self.module, self.replaced, args, kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_graphs": None}
