"""Comparisons, and elementwise work whose results are integers or bools."""

from typing import Any

import torch

from treadle._bridge.precision import DATA_TYPES
from treadle._compile.builder import Builder
from treadle._compile.errors import require
from treadle._compile.registry import Registration, translates
from treadle._compile.values import Symbolic, Value, common_type, rounded, type_of


def _promoted(b: Builder, operand: Any, dtype: torch.dtype) -> Value:
    """With the values that it has in that type. A tensor that loses none keeps its own."""
    if isinstance(operand, int | float) and dtype in DATA_TYPES:
        return Value(torch.float32, (), b.native.fraction(rounded(operand, dtype)))
    if isinstance(operand, Value) and operand.dtype.is_floating_point == dtype.is_floating_point:
        b.check(operand, integers=True)
        if torch.promote_types(operand.dtype, dtype) is dtype:
            return operand
    return b.converted(operand, dtype)


def _apply(b: Builder, name: str, *operands: Any) -> Value:
    """In the type of the node's result."""
    dtype = b.result.dtype
    require(not any(type_of(each).is_floating_point for each in operands), "it mixes in a float")
    return b.scalar(name, *(_promoted(b, each, dtype) for each in operands), dtype=dtype)


def _compare(b: Builder, name: str, x: Any, y: Any) -> Value:
    b.check(Value(dtype := common_type(x, y), ()), integers=True)
    return b.scalar(name, _promoted(b, x, dtype), _promoted(b, y, dtype), dtype=torch.bool)


def _is_zero(b: Builder, x: Value) -> Value:
    return b.scalar("equal", x, b.integer(0, torch.bool), dtype=torch.bool)


def _on_integers(*names: str) -> Registration:
    return translates(*names, symbols=True, integers=True)


def _with_tensor_or_number(name: str) -> Registration:
    return _on_integers(f"{name}.Tensor", f"{name}.Scalar")


_with_tensor_or_number("eq")(lambda b, x, y: _compare(b, "equal", x, y))
_with_tensor_or_number("ne")(lambda b, x, y: _is_zero(b, _compare(b, "equal", x, y)))
_with_tensor_or_number("lt")(lambda b, x, y: _compare(b, "less", x, y))
_with_tensor_or_number("le")(lambda b, x, y: _compare(b, "less_equal", x, y))
_with_tensor_or_number("gt")(lambda b, x, y: _compare(b, "less", y, x))
_with_tensor_or_number("ge")(lambda b, x, y: _compare(b, "less_equal", y, x))
_with_tensor_or_number("mul")(lambda b, x, y: _apply(b, "multiply", x, y))
_on_integers("maximum")(lambda b, x, y: _apply(b, "maximum", x, y))
_on_integers("minimum")(lambda b, x, y: _apply(b, "minimum", x, y))
_on_integers("logical_not")(_is_zero)


def _register_logic(name: str) -> None:
    _with_tensor_or_number(f"bitwise_{name}")(lambda b, x, y: _apply(b, name, x, y))
    _on_integers(f"logical_{name}")(
        lambda b, *operands: _apply(b, name, *(b.converted(x, torch.bool) for x in operands))
    )


for _name in ("and", "or", "xor"):
    _register_logic(_name)


@_on_integers("bitwise_not")
def _invert(b: Builder, x: Value) -> Value:
    return _is_zero(b, x) if x.dtype is torch.bool else _apply(b, "not", x)


def _on_numbers(b: Builder, name: str, *operands: Any) -> Value:
    """Fake tensors accept bools where the CPU's kernels do not."""
    require(torch.bool not in map(type_of, operands), "an operand is a bool")
    return _apply(b, name, *operands)


_on_integers("neg")(lambda b, x: _on_numbers(b, "negate", x))
_on_integers("abs")(lambda b, x: _on_numbers(b, "abs", x))


def _scaled(b: Builder, x: Any, alpha: Any) -> Any:
    require(type_of(alpha) is torch.int64, "its alpha is not an integer")
    return x if alpha == 1 else _on_numbers(b, "multiply", x, alpha)


@_with_tensor_or_number("add")
def _add(b: Builder, x: Any, y: Any, alpha: Any) -> Value:
    return _apply(b, "add", x, _scaled(b, y, alpha))


@_with_tensor_or_number("sub")
def _subtract(b: Builder, x: Any, y: Any, alpha: Any) -> Value:
    return _on_numbers(b, "subtract", x, _scaled(b, y, alpha))


_with_tensor_or_number("rsub")(lambda b, x, y, alpha: _subtract(b, y, x, alpha))


def _divide(b: Builder, name: str, x: Any, divisor: Any) -> Value:
    """PyTorch raises an error on a divisor of zero, where a Program gives zero."""
    if isinstance(divisor, Symbolic):
        is_safe = b.result.dtype is torch.int64 and divisor.size.is_positive
    else:
        is_safe = isinstance(divisor, int) and divisor > 0
    require(is_safe, "its divisor may not be positive")
    return _on_numbers(b, name, x, divisor)


_with_tensor_or_number("remainder")(lambda b, x, y: _divide(b, "remainder", x, y))
_with_tensor_or_number("fmod")(lambda b, x, y: _divide(b, "fmod", x, y))


@_on_integers("floor_divide", "div.Tensor_mode", "div.Scalar_mode")
def _quotient(b: Builder, x: Any, divisor: Any, mode: str = "floor") -> Value:
    quotient = _divide(b, "divide", x, divisor)
    if mode == "trunc":
        return quotient
    was_rounded_up = _compare(b, "less", _divide(b, "fmod", x, divisor), 0)
    return _apply(b, "subtract", quotient, was_rounded_up)


@_on_integers("clamp", "clamp_min")
def _clamp(b: Builder, x: Value, low: Any, high: Any = None) -> Value:
    require(low is not None or high is not None, "it has no bounds")
    x = x if low is None else _on_numbers(b, "maximum", x, low)
    return x if high is None else _on_numbers(b, "minimum", x, high)


_on_integers("clamp_max")(lambda b, x, high: _clamp(b, x, None, high))


@_on_integers("where.self")
def _where(b: Builder, mask: Value, chosen: Any, otherwise: Any) -> Value:
    require(mask.dtype is torch.bool, "its mask is not of bools")
    branches = (_promoted(b, each, b.result.dtype) for each in (chosen, otherwise))
    return b.scalar("select", mask, *branches, dtype=b.result.dtype)


_on_integers("masked_fill.Scalar")(lambda b, x, mask, filling: _where(b, mask, filling, x))


def _triangle(b: Builder, x: Value, diagonal: Any, *, is_lower: bool) -> Value:
    b.check(x, integers=True)
    edge = b.scalar("add", b.iota(x.shape[-2], 1), b.converted(diagonal, torch.int64))
    sides = b.iota(x.shape[-1]), edge
    is_kept = b.scalar("less_equal", *sides[:: 1 if is_lower else -1], dtype=torch.bool)
    if x.dtype in DATA_TYPES:
        return b.cast(b.apply("select", is_kept, x, 0), x.dtype)
    return b.scalar("select", is_kept, x, b.integer(0, x.dtype), dtype=x.dtype)


translates("tril", symbols=True)(lambda b, x, diagonal: _triangle(b, x, diagonal, is_lower=True))
translates("triu", symbols=True)(lambda b, x, diagonal: _triangle(b, x, diagonal, is_lower=False))
