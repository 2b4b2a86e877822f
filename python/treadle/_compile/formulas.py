"""Sizes as formulas over a graph's symbols, in the few operations that a Program evaluates."""

import functools
import operator
from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple, TypeAlias

from treadle._compile.internals import expression_of
from treadle._native import Arithmetic

# An integer, or one of sympy's expressions.
Size: TypeAlias = Any


class UnsupportedError(Exception):
    """The message is the reason for leaving a node to PyTorch."""


class Applied(NamedTuple):
    arithmetic: Arithmetic
    left: "Formula"
    right: "Formula"


# A string names a symbol.
Formula: TypeAlias = int | str | Applied

_ARITHMETIC = {
    "Add": Arithmetic.add,
    "Mul": Arithmetic.multiply,
    "FloorDiv": Arithmetic.divide,
    "CleanDiv": Arithmetic.divide,
    "Mod": Arithmetic.remainder,
    "PythonMod": Arithmetic.remainder,
    "Min": Arithmetic.minimum,
    "Max": Arithmetic.maximum,
}
_IN_PYTHON: dict[Arithmetic, Any] = {
    Arithmetic.add: operator.add,
    Arithmetic.multiply: operator.mul,
    Arithmetic.divide: operator.floordiv,
    Arithmetic.remainder: operator.mod,
    Arithmetic.minimum: min,
    Arithmetic.maximum: max,
}
# A float with no larger a denominator multiplies any real size exactly.
_MAX_DENOMINATOR = 1024


def size_of(number: Any) -> Size:
    """From one of PyTorch's integers, symbolic or not."""
    if isinstance(number, int):
        return number
    expression = expression_of(number)
    return int(expression) if expression.is_Integer else expression


@functools.lru_cache(maxsize=4096)
def formula(size: Size) -> Formula:
    if isinstance(size, int | Applied):
        return size
    if size.is_Integer:
        return int(size)
    if size.is_Symbol:
        return str(size)
    name = type(size).__name__
    if name in _ARITHMETIC:
        return _folded(_ARITHMETIC[name], size.args)
    if name in ("Pow", "PowByNatural") and size.args[1].is_Integer and size.args[1] > 0:
        return _folded(Arithmetic.multiply, size.args[:1] * int(size.args[1]))
    # Sizes are not negative, so truncating rounds down.
    if name in ("TruncToInt", "FloorToInt", "CeilToInt"):
        top, bottom = _fraction(size.args[0])
        top = top + bottom - 1 if name == "CeilToInt" else top
        return Applied(Arithmetic.divide, formula(top), formula(bottom))
    raise UnsupportedError(f"the size {size} is not integer arithmetic")


def symbols_in(size: Formula) -> set[str]:
    if isinstance(size, Applied):
        return symbols_in(size.left) | symbols_in(size.right)
    return {size} if isinstance(size, str) else set()


def in_python(size: Formula, graph: Any, symbols: Mapping[str, Any]) -> Any:
    """Adds the nodes that work it out to an FX graph, in which `symbols` are nodes."""
    if isinstance(size, Applied):
        operands = in_python(size.left, graph, symbols), in_python(size.right, graph, symbols)
        return graph.call_function(_IN_PYTHON[size.arithmetic], operands)
    return symbols[size] if isinstance(size, str) else size


def _folded(arithmetic: Arithmetic, sizes: tuple[Size, ...]) -> Formula:
    return functools.reduce(functools.partial(Applied, arithmetic), map(formula, sizes))


def _fraction(real: Any) -> tuple[Size, Size]:
    name = type(real).__name__
    if real.is_Float and (ratio := float(real).as_integer_ratio())[1] <= _MAX_DENOMINATOR:
        return ratio
    if name == "ToFloat" or real.is_integer:
        return real.args[0] if name == "ToFloat" else real, 1
    if name == "IntTrueDiv":
        return real.args[0], real.args[1]
    if name == "Mul":
        tops, bottoms = zip(*map(_fraction, real.args), strict=True)
        return prod(tops), prod(bottoms)
    raise UnsupportedError(f"the size {real} is not integer arithmetic")
