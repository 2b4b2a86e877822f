"""Keeps traced arithmetic on sizes equal to Python's, where PyTorch's symbolic numbers are not."""

import operator
from collections.abc import Callable
from typing import Any

from torch import SymFloat, SymInt

from treadle._compile import patches

_Operation = Callable[[Any, Any], Any]


def keep_size_arithmetic_exact(applies: Callable[[], bool]) -> None:
    """Wherever `applies()`.

    sympy reassociates floats, so that `n * 0.1 * 10` becomes `n * 1.0`. PyTorch also takes
    `int(a / b)` for `a // b`, whatever the signs.
    """
    patches.pin_floats(applies)
    for number_class in SymInt, SymFloat:
        for name, operation in ("floordiv", operator.floordiv), ("mod", operator.mod):
            _replace(number_class, f"__{name}__", operation, applies, reflected=False)
            _replace(number_class, f"__r{name}__", operation, applies, reflected=True)
    _specialise_inexact_methods(applies)


def _specialise_inexact_methods(applies: Callable[[], bool]) -> None:
    """PyTorch takes the base of a power to be positive, and rounds no integer to tens."""
    stock_power, stock_round = vars(SymInt)["__rpow__"], vars(SymInt)["__round__"]

    def power(size: SymInt, base: Any) -> Any:
        if isinstance(base, int | float) and base < 0 and applies():
            # `int` guards on the value, and Dynamo expects a symbolic result.
            return size * 0 + base ** int(size)
        return stock_power(size, base)

    def rounded(size: SymInt, ndigits: Any = None) -> Any:
        if ndigits is not None and applies() and ndigits < 0:
            return round(int(size), int(ndigits))
        return stock_round(size, ndigits)

    for name, method in ("__rpow__", power), ("__round__", rounded):
        setattr(SymInt, name, method)


def _replace(
    number_class: type,
    name: str,
    operation: _Operation,
    applies: Callable[[], bool],
    *,
    reflected: bool,
) -> None:
    if (stock := getattr(number_class, name, None)) is None:
        return

    def method(self: Any, other: Any) -> Any:
        left, right = (other, self) if reflected else (self, other)
        if isinstance(other, int | float | SymInt | SymFloat) and applies():
            if _has_no_exact_form(operation, left, right):
                return operation(float(left), float(right))  # `float` guards on the value.
            # PyTorch takes `a // b // c` for `a // (b * c)`, which is wrong if `c` is negative.
            if operation is operator.floordiv and isinstance(right, int) and right < 0:
                return -left // -right
        return stock(self, other)

    setattr(number_class, name, method)


def _has_no_exact_form(operation: _Operation, left: Any, right: Any) -> bool:
    """PyTorch's remainder is an integer, and its `1 // 0.1` is `floor(1 / 0.1)`: 10 and not 9."""
    if isinstance(left, int | SymInt) and isinstance(right, int | SymInt):
        return False
    is_whole = isinstance(right, int | SymInt) or (isinstance(right, float) and right.is_integer())
    return operation is operator.mod or not is_whole
