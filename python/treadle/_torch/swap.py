"""Changes a module's class in place, which keeps its parameters, hooks and identity."""

from typing import Any

from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.utils import parametrize

import treadle.nn
from treadle.nn._layer import Layer
from treadle.nn._linear import TransposedLinear
from treadle.nn._stock import set_class, stock_classes

# The class that `swap` gives to each class of module. `_combine` adds to it.
_swapped_classes: dict[type, type[Layer]] = {
    getattr(nn, name): getattr(treadle.nn, name) for name in treadle.nn.__all__
}

# Stock classes go by name, so that transformers need not be imported.
_REPLACEMENTS: dict[str, type[Layer]] = {
    **{f"{stock.__module__}.{stock.__qualname__}": own for stock, own in _swapped_classes.items()},
    "transformers.pytorch_utils.Conv1D": TransposedLinear,
}


def swap(module: nn.Module) -> None:
    """Makes the module a Treadle layer, if it computes just what a stock layer does."""
    # A lazy module sets its own class when it first runs.
    if isinstance(module, Layer | LazyModuleMixin):
        return
    swapped = _swapped_class(parametrize.type_before_parametrizations(module))
    if swapped is not None and not any(name in vars(module) for name in swapped._treadle_methods):
        set_class(module, swapped)


def _swapped_class(own: type) -> type[Layer] | None:
    for stock in own.__mro__:
        layer = _REPLACEMENTS.get(f"{stock.__module__}.{stock.__qualname__}")
        if layer is not None:
            if any(
                getattr(own, name) is not getattr(stock, name) for name in layer._treadle_methods
            ):
                return None
            return _swapped_classes.get(own) or _combine(layer, own)
    return None


def _combine(layer: type[Layer], own: type) -> type[Layer]:
    """A subclass of both. Pickle cannot find it by name, so it pickles as a way to make it."""

    def reduce(module: nn.Module, protocol: int) -> tuple[Any, ...]:
        return _new_swapped, (own,), module.__getstate__()

    combined = type(own.__name__, (layer, own), {"__reduce_ex__": reduce, "__module__": __name__})
    stock_classes[combined], _swapped_classes[own] = own, combined
    return combined


def _new_swapped(own: type) -> object:
    return object.__new__(_swapped_class(own) or own)
