"""The table of translators."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

Registration = Callable[[Callable[..., Any]], Callable[..., Any]]


class Translator(NamedTuple):
    """`function(builder, *arguments)` takes all of the schema's arguments, in its order."""

    function: Callable[..., Any]
    takes_symbols: bool  # Whether its numbers may be Symbolic.
    is_free: bool  # A view or a constant, which is made again wherever it is needed.


TRANSLATORS: dict[object, Translator] = {}
# These take precedence where the result is of integers or bools.
INTEGER_TRANSLATORS: dict[object, Translator] = {}


def operator_named(name: str) -> object:
    """A name is such as "add.Tensor", "relu" or "treadle::linear"."""
    space, _, rest = name.rpartition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, space or "aten"), packet), overload or "default")


def translates(
    *names: str, symbols: bool = False, free: bool = False, integers: bool = False
) -> Registration:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        table = INTEGER_TRANSLATORS if integers else TRANSLATORS
        table.update(dict.fromkeys(map(operator_named, names), Translator(function, symbols, free)))
        return function

    return register
