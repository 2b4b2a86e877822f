"""Elementwise operators, spelled in the few functions that a chain has."""

import math
from collections.abc import Callable
from typing import Any

import torch

from treadle._compile.builder import Builder
from treadle._compile.errors import require
from treadle._compile.ops.checks import require_fixed, require_same_type
from treadle._compile.registry import translates
from treadle._compile.values import Value, rounded

_Formula = Callable[..., Value]


def elementwise(*names: str, symbols: bool = False) -> Callable[[_Formula], _Formula]:
    """The formula works in float32, and its result is rounded once."""

    def register(formula: _Formula) -> _Formula:
        def translate(b: Builder, *arguments: Any) -> Value:
            b.check(b.result)
            # PyTorch may have another formula for a size than any operand has.
            return b.cast(formula(b, *arguments), b.result.dtype, b.result.shape)

        translates(*names, symbols=symbols)(translate)
        return formula

    return register


def _register_function(name: str, *ops: str) -> None:
    elementwise(*ops, symbols=True)(lambda b, *operands: b.apply(name, *map(b.promoted, operands)))


def _register_scaling(name: str, *ops: str) -> None:
    @elementwise(*ops, symbols=True)
    def scale(b: Builder, x: Any, y: Any) -> Value:
        """PyTorch does not round a single number on the right."""
        is_single = not isinstance(y, Value) or all(size == 1 for size in y.shape)
        return b.apply(name, b.promoted(x), y if is_single else b.promoted(y))


def _register_activation(name: str) -> None:
    elementwise(name)(lambda b, x: b.activate(name, x))


for _name in ("abs", "sqrt", "exp", "log", "erf", "maximum", "minimum"):
    _register_function(_name, _name)
_register_function("negate", "neg")
_register_scaling("multiply", "mul.Tensor", "mul.Scalar")
_register_scaling("divide", "div.Tensor", "div.Scalar")
for _name in ("relu", "silu", "tanh", "sigmoid", "hardswish", "hardsigmoid"):
    _register_activation(_name)


def scalar_function(b: Builder, name: str, x: Value) -> Value:
    """One of `ScalarFunction`, rounded from float64."""
    b.check(b.result)
    return b.scalar(name, b.operand(x), dtype=b.result.dtype)


translates("sin")(lambda b, x: scalar_function(b, "sin", x))
translates("cos")(lambda b, x: scalar_function(b, "cos", x))


def scaled(b: Builder, x: Any, factor: Any) -> Any:
    return x if factor == 1 else b.apply("multiply", x, factor)


def _terms(b: Builder, x: Any, y: Any, alpha: Any) -> tuple[Any, Any]:
    require(not isinstance(alpha, bool), "its alpha is a bool")
    return b.promoted(x), scaled(b, b.promoted(y), b.promoted(alpha))


@elementwise("add.Tensor", "add.Scalar", symbols=True)
def _add(b: Builder, x: Any, y: Any, alpha: Any) -> Value:
    return b.apply("add", *_terms(b, x, y, alpha))


@elementwise("sub.Tensor", "sub.Scalar", symbols=True)
def _subtract(b: Builder, x: Any, y: Any, alpha: Any) -> Value:
    is_bool = (
        isinstance(each, bool) or getattr(each, "dtype", None) is torch.bool for each in (x, y)
    )
    require(not any(is_bool), "it subtracts bools")
    return b.apply("subtract", *_terms(b, x, y, alpha))


@elementwise("rsub.Tensor", "rsub.Scalar", symbols=True)
def _subtract_from(b: Builder, x: Any, y: Any, alpha: Any) -> Value:
    return _subtract(b, y, x, alpha)


@elementwise("addcmul")
def _add_product(b: Builder, x: Value, y: Value, z: Value, factor: float) -> Value:
    x, y, z = map(b.promoted, (x, y, z))
    return b.apply("add", x, b.apply("multiply", scaled(b, y, factor), z))


@elementwise("reciprocal")
def _reciprocal(b: Builder, x: Value) -> Value:
    return b.apply("divide", 1, x)


@elementwise("rsqrt")
def _reciprocal_root(b: Builder, x: Value) -> Value:
    return _reciprocal(b, b.apply("sqrt", x))


@elementwise("pow.Tensor_Scalar")
def _power(b: Builder, x: Value, exponent: Any) -> Value:
    require(exponent in (-2, -1, -0.5, 0.5, 1, 2, 3, 4), f"it raises to the power {exponent}")
    if exponent < 0:
        return _reciprocal(b, _power(b, x, -exponent))
    if exponent <= 1:
        return b.apply("copy" if exponent == 1 else "sqrt", x)
    return b.apply("multiply", x if exponent == 2 else _power(b, x, exponent - 1), x)


@elementwise("where.self")
def _where(b: Builder, mask: Value, chosen: Any, otherwise: Any) -> Value:
    require(mask.dtype is torch.bool, "its mask is not of bools")
    return b.apply("select", mask, b.promoted(chosen), b.promoted(otherwise))


@elementwise("masked_fill.Scalar", "masked_fill.Tensor", symbols=True)
def _masked_fill(b: Builder, x: Value, mask: Value, filling: Any) -> Value:
    return _where(b, mask, filling, x)


@elementwise("clamp", "hardtanh")
def _clamp(b: Builder, x: Value, low: float | None, high: float | None = None) -> Value:
    low = -math.inf if low is None else rounded(low, b.result.dtype)
    high = math.inf if high is None else rounded(high, b.result.dtype)
    require(low <= high, "its bounds are not in order")
    return b.activate(("clamp", low, high), x)


elementwise("clamp_min")(lambda b, x, low: _clamp(b, x, low))
elementwise("clamp_max")(lambda b, x, high: _clamp(b, x, None, high))


@elementwise("gelu")
def _gelu(b: Builder, x: Value, approximation: str) -> Value:
    return b.activate("gelu_tanh" if approximation == "tanh" else "gelu", x)


@elementwise("leaky_relu")
def _leaky_relu(b: Builder, x: Value, slope: float) -> Value:
    return b.activate(("leaky_relu", rounded(slope)), x)


@elementwise("_prelu_kernel")
def _parametric_relu(b: Builder, x: Value, slopes: Value) -> Value:
    require_same_type(x, slopes)
    return b.apply("select", b.apply("less", 0, x), x, b.apply("multiply", x, slopes))


def _exp_minus_one(b: Builder, x: Value) -> Value:
    """As 2t / (1 - t) with t = tanh(x / 2), which keeps its digits near zero. For x <= 0."""
    tangent = b.activate("tanh", b.apply("multiply", x, 0.5))
    return b.apply("divide", b.apply("add", tangent, tangent), b.apply("subtract", 1, tangent))


@elementwise("elu")
def _elu(b: Builder, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    require(input_scale > 0, "its input scale is not positive")
    below = scaled(b, _exp_minus_one(b, scaled(b, x, input_scale)), alpha * scale)
    return b.apply("select", b.apply("less", 0, x), scaled(b, x, scale), below)


@elementwise("mish")
def _mish(b: Builder, x: Value) -> Value:
    """With e = exp(x), tanh(log(1 + e)) is n / (n + 2), where n = e (e + 2). It is 1 past 20."""
    power = b.apply("exp", _clamp(b, x, None, 20))
    top = b.apply("multiply", power, b.apply("add", power, 2))
    return b.apply("multiply", x, b.apply("divide", top, b.apply("add", top, 2)))


@elementwise("glu")
def _glu(b: Builder, x: Value, axis: int) -> Value:
    require_fixed(half := b.result.shape[axis])
    gate = b.activate("sigmoid", b.slice(x, axis, half, half))
    return b.apply("multiply", b.slice(x, axis, 0, half), gate)
