"""Sizes as formulas over a graph's symbols.

A Program evaluates a few operations on integers. Python evaluates all others, and passes each
result in as one more symbol.
"""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from treadle._compile import internals, patches
from treadle._compile.errors import UnsupportedError
from treadle._native import Arithmetic

# An integer, or one of sympy's expressions.
Size: TypeAlias = Any


class Applied(NamedTuple):
    arithmetic: Arithmetic
    left: "Formula"
    right: "Formula"


class Computed(NamedTuple):
    """A call that Python makes. Floats occur only inside one."""

    function: Callable[..., Any]
    operands: tuple["Formula", ...]


# A string names a symbol.
Formula: TypeAlias = int | float | str | Applied | Computed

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
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "ToFloat": float,
    "TruncToInt": math.trunc,
    "FloorToInt": math.floor,
    "CeilToInt": math.ceil,
    "RoundToInt": round,
    "IntTrueDiv": operator.truediv,
    "FloatTrueDiv": operator.truediv,
    "FloatPow": operator.pow,
    "PowByNatural": operator.pow,
    "Abs": abs,
    "OpaqueUnaryFn_sqrt": math.sqrt,
    "OpaqueUnaryFn_log2": math.log2,
}


def size_of(number: Any) -> Size:
    """From one of PyTorch's integers, symbolic or not."""
    if isinstance(number, int):
        return number
    expression = internals.expression_of(number)
    return int(expression) if expression.is_Integer else expression


@functools.lru_cache(maxsize=4096)
def formula(size: Size) -> Formula:
    if isinstance(size, int | Applied):
        return size
    if size.is_Integer:
        return int(size)
    if size.is_Float:
        return float(size)
    if size.is_Symbol:
        return str(size)
    name = type(size).__name__
    if name in _ARITHMETIC:
        return _folded(_ARITHMETIC[name], size.args)
    if name in ("Pow", "PowByNatural") and size.args[1].is_Integer and size.args[1] > 0:
        return _folded(Arithmetic.multiply, size.args[:1] * int(size.args[1]))
    if name in _FUNCTIONS and patches.can_pin_floats:
        return Computed(_FUNCTIONS[name], tuple(map(formula, size.args)))
    raise UnsupportedError(f"the size {size} has no formula")


def names_in(size: Formula) -> set[str]:
    """The graph's symbols that it follows from."""
    if isinstance(size, Applied | Computed):
        return {name for operand in _as_call(size).operands for name in names_in(operand)}
    return {size} if isinstance(size, str) else set()


def in_python(size: Formula, graph: Any, symbols: Mapping[str, Any]) -> Any:
    """Adds the nodes that work it out to an FX graph, in which `symbols` are nodes."""
    if isinstance(size, Applied | Computed):
        function, operands = _as_call(size)
        arguments = [in_python(operand, graph, symbols) for operand in operands]
        return graph.call_function(function, tuple(arguments))
    return symbols[size] if isinstance(size, str) else size


class Evaluation:
    """The target of an FX node that works a size out, from the symbols called `names`."""

    def __init__(self, size: Formula, names: tuple[str, ...], kind: type) -> None:
        self.__name__ = "size"
        self._size, self._names, self._kind = size, names, kind

    def __call__(self, *symbols: int) -> Any:
        return self._kind(_evaluated(self._size, dict(zip(self._names, symbols, strict=True))))


def _evaluated(size: Formula, symbols: Mapping[str, int]) -> Any:
    if isinstance(size, Applied | Computed):
        function, operands = _as_call(size)
        return function(*(_evaluated(operand, symbols) for operand in operands))
    return symbols[size] if isinstance(size, str) else size


def _as_call(size: Applied | Computed) -> Computed:
    if isinstance(size, Computed):
        return size
    return Computed(_IN_PYTHON[size.arithmetic], (size.left, size.right))


def _folded(arithmetic: Arithmetic, sizes: tuple[Size, ...]) -> Formula:
    return functools.reduce(functools.partial(Applied, arithmetic), map(formula, sizes))
