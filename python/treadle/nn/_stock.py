"""The way back from a Treadle layer to the stock module that it stands for."""

from torch import nn
from torch.nn.utils import parametrize

# By the class of the layer. Whatever makes such a class enters it here.
stock_classes: dict[type, type] = {}


def unswap(module: nn.Module) -> None:
    stock = stock_classes.get(parametrize.type_before_parametrizations(module))
    if stock is not None:
        set_class(module, stock)


def stock_twin(module: nn.Module) -> nn.Module:
    """The module as it was before `swap`, with the very same parameters and hooks."""
    twin = object.__new__(type(module))
    vars(twin).update(vars(module))
    unswap(twin)
    return twin


def set_class(module: nn.Module, base: type) -> None:
    if parametrize.is_parametrized(module):
        # PyTorch keeps the parametrized properties in a subclass, which copies of a module share.
        base = type(type(module).__name__, (base,), dict(vars(type(module))))
    module.__class__ = base
