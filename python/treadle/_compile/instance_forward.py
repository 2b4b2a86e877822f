"""A `forward` attribute that stands for a module's own, and does not keep the module alive."""

import functools
import inspect
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

from torch import nn
from torch.compiler import is_dynamo_compiling

_FUNCTION_ATTRIBUTES = ("__name__", "__qualname__", "__annotations__", "__code__", "__defaults__")


def call_forward(module: nn.Module, replaced: Any, args: Any, kwargs: Any) -> Any:
    """`replaced` is the `forward` attribute that the instance had before, if it had one."""
    if replaced is None:
        return type(module).forward(module, *args, **kwargs)
    return replaced(*args, **kwargs)


class InstanceForward:
    """Looks like the module's `forward` to `inspect`. Its pickled state is part of format 1."""

    # `functools.wraps` copies the dictionary, so that holds only what a copy should keep.
    __slots__ = ("__dict__", "__weakref__", "_attributes", "_class", "_reference", "_revived")

    _reference: "weakref.ref[nn.Module]"
    _class: type[nn.Module]
    _attributes: dict[str, Any]
    replaced: Any = None
    is_active = True  # Or it was removed, and passes on the calls of whoever has wrapped it.

    def install(self, module: nn.Module) -> None:
        self.replaced = vars(module).get("forward")
        self._bind(module)
        vars(module)["forward"] = self

    @classmethod
    def remove_from(cls, module: nn.Module) -> None:
        for forward in cls._active_in(module):
            forward._deactivate()

    @classmethod
    def _active_in(cls, module: nn.Module) -> list[Any]:
        """Finds each by its reference to the module, since others may have wrapped it."""
        callbacks = (getattr(each, "__callback__", None) for each in weakref.getweakrefs(module))
        owners = (getattr(callback, "__self__", None) for callback in callbacks)
        return [owner for owner in owners if isinstance(owner, cls) and owner.is_active]

    def module(self) -> nn.Module:
        """As with a bound method, whoever has kept this can call it after the module is gone."""
        if (module := self._reference()) is None:
            module = self._revived = object.__new__(self._class)
            vars(module).update(self._attributes)
            self._reference = weakref.ref(module)
        return module

    def drop_graphs(self) -> None:
        """For a subclass that keeps some."""

    def _bind(self, module: nn.Module) -> None:
        self._reference = weakref.ref(module, self._on_module_freed)
        self._class, self._attributes = type(module), vars(module)
        if self.is_active:
            self._attributes.setdefault("__reduce_ex__", _Reducer(self))
        self.drop_graphs()

    def _on_module_freed(
        self, _: object, is_exiting: Callable[[], bool] = sys.is_finalizing
    ) -> None:
        """Breaks the cycles through the module's attributes, so that they go with it."""
        if is_exiting():  # The globals may be gone by then.
            return
        self._remove_attributes()
        self.drop_graphs()

    def _deactivate(self) -> None:
        self.is_active = False
        self._remove_attributes()
        self.drop_graphs()

    def _remove_attributes(self) -> None:
        if (module := self._reference()) is not None:
            self._attributes = vars(module)
        attributes = self._attributes
        if getattr(attributes.get("__reduce_ex__"), "forward", None) is self:
            del attributes["__reduce_ex__"]
        if attributes.get("forward") is self:
            del attributes["forward"]
            if self.replaced is not None:
                attributes["forward"] = self.replaced

    @property
    def __wrapped__(self) -> Any:
        module = self.module()
        return self.replaced or types.MethodType(type(module).forward, module)

    @property
    def __func__(self) -> Callable[..., Any]:
        """As a method's. accelerate binds its wrapper of this, so that a copy runs itself."""
        if self.replaced is not None:
            raise AttributeError
        stock = type(self.module()).forward

        def forward(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling() or not (own := self._active_in(module)):
                return call_forward(module, None, args, kwargs)
            return own[0](*args, **kwargs)

        functools.update_wrapper(forward, stock)
        vars(forward).update(__wrapped__=self, __signature__=inspect.signature(stock))
        return forward

    def __getattr__(self, name: str) -> Any:
        if name not in _FUNCTION_ATTRIBUTES:
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __getstate__(self) -> dict[str, Any]:
        return {"module": self.module(), **vars(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickles of format 1 may hold `_graphs`, which is not kept.
        vars(self).update({name: state[name] for name in state.keys() - {"module", "_graphs"}})
        self._bind(state["module"])


def _new_module(
    kind: type[InstanceForward],
    settings: dict[str, Any],
    make: Callable[..., nn.Module],
    arguments: tuple[Any, ...],
) -> nn.Module:
    """Pickles name this function."""
    forward = object.__new__(kind)
    vars(forward).update(settings)
    forward.install(module := make(*arguments))
    return module


class _Reducer:
    """A module's `__reduce_ex__`. Without it, a shallow copy would run the original."""

    def __init__(self, forward: InstanceForward) -> None:
        self.forward = forward

    def __call__(self, protocol: int) -> Any:
        forward, module = self.forward, self.forward.module()
        reduced: Any = type(module).__reduce_ex__(module, protocol)
        if len(reduced) < 3 or not isinstance(reduced[2], dict):
            return reduced
        make, arguments, state, *rest = reduced
        state = {name: value for name, value in state.items() if value is not self}
        # A `forward` of someone else's may refer to the module, and so cannot come before it.
        if state.get("forward") is not forward or forward.replaced is not None:
            return make, arguments, state, *rest
        del state["forward"]
        return _new_module, (type(forward), vars(forward), make, arguments), state, *rest
