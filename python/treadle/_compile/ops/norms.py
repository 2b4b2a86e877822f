"""The operators that sum along axes."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch

from treadle._compile.builder import Builder
from treadle._compile.errors import require
from treadle._compile.formulas import Size
from treadle._compile.ops.checks import require_fixed, require_same_type
from treadle._compile.registry import translates
from treadle._compile.values import Value
from treadle._native import NormKind, ScalarFunction


def check_norm_types(x: Value, *parameters: Value | None) -> None:
    """A norm's parameters share one type: float32, or that of its input."""
    require_same_type(*parameters)
    require_same_type(x, *(each for each in parameters if each and each.dtype is not torch.float32))


def layer_norm(
    b: Builder, x: Value, axes: int, weight: Value | None, bias: Value | None, epsilon: float
) -> Value:
    """Over the last `axes`."""
    check_norm_types(x, weight, bias)
    rows = x if axes == 1 else b.as_rows(x, axes)
    affine = [part and b.reshape(part, rows.shape[-1:]) for part in (weight, bias)]
    return b.reshape(b.add("norm", (True, epsilon), [rows, *affine], rows.shape), x.shape)


def norm_attributes(
    kind: NormKind,
    epsilon: float = 0,
    groups: int = 1,
    momentum: float = 0,
    uses_running_statistics: bool = False,
) -> tuple[Any, ...]:
    """Of a norm in training."""
    return kind, epsilon, groups, momentum, uses_running_statistics


def _with_statistics(
    b: Builder, spec: Any, x: Value, parameters: Sequence[Value | None], statistics: Sequence[Size]
) -> list[Value]:
    """`parameters` are the weight, the bias and any running statistics."""
    check_norm_types(x, *parameters)
    require(x.rank <= 5, "it has more than three spatial axes")
    results = [Value(x.dtype, x.shape), *(Value(at.dtype, (*statistics,)) for at in b.result[1:])]
    made = b.add_many("training_norm", spec, [x, *parameters[:2], None, *parameters[2:]], results)
    return [b.reshape(each, part.shape) for each, part in zip(made, b.result, strict=True)]


@translates("native_layer_norm", symbols=True)
def _layer_norm(b: Builder, x: Value, shape: Sequence[Any], *rest: Any) -> list[Value]:
    weight, bias, epsilon = rest
    require_fixed(epsilon)
    if b.uses_extra_results:
        rows = b.as_rows(x, len(shape))
        affine = [part and b.reshape(part, rows.shape[1:]) for part in (weight, bias)]
        return _with_statistics(
            b, norm_attributes(NormKind.layer, epsilon), rows, affine, rows.shape[:1]
        )
    return [layer_norm(b, x, len(shape), weight, bias, epsilon)]


@translates("native_group_norm", symbols=True)
def _group_norm(b: Builder, x: Value, weight: Value, bias: Value, *rest: Any) -> list[Value]:
    *_, groups, epsilon = rest
    require_fixed(groups, epsilon)
    if b.uses_extra_results:
        spec = norm_attributes(NormKind.group, epsilon, groups)
        return _with_statistics(b, spec, x, [weight, bias], (x.shape[0], groups))
    check_norm_types(x, weight, bias)
    require(x.rank <= 5, "it has more than three spatial axes")
    return [b.add("group_norm", (groups, epsilon), [x, weight, bias], x.shape)]


@translates("_native_batch_norm_legit_no_training")
def _batch_norm(b: Builder, x: Value, weight: Value, bias: Value, *rest: Any) -> list[Value]:
    mean, variance, _, epsilon = rest
    check_norm_types(x, mean, variance, weight, bias)
    return [b.add("batch_norm", (epsilon, False), [x, mean, variance, weight, bias], x.shape)]


@translates("_native_batch_norm_legit_functional", "_native_batch_norm_legit.no_stats")
def _training_batch_norm(b: Builder, x: Value, *rest: Any) -> list[Value]:
    *parameters, trains, momentum, epsilon = rest
    require(trains, "it has no statistics")
    spec = norm_attributes(NormKind.batch, epsilon, momentum=momentum)
    return _with_statistics(b, spec, x, parameters, x.shape[1:2])


def _register_softmax(name: str, logarithm: bool, zeroes_masked_rows: bool) -> None:
    @translates(name)
    def softmax(b: Builder, x: Value, axis: int, widens: Any) -> Value:
        require(widens is not True, "PyTorch refuses `half_to_float` on the CPU")
        require(x.rank, "its tensor has no axes")
        rows = b.transpose(b.cast(x, b.result.dtype), axis, -1)
        result = b.add("softmax", (logarithm, zeroes_masked_rows), [rows], rows.shape)
        return b.transpose(result, axis, -1)


_register_softmax("_softmax", False, False)
_register_softmax("_log_softmax", True, False)
_register_softmax("_safe_softmax", False, True)


def reduce(b: Builder, x: Value, axes: Sequence[int] | None, averages: bool) -> Value:
    """The result keeps the axes. No axes stand for all."""
    require(x.rank, "its tensor has no axes")
    chosen = {axis % x.rank for axis in axes or range(x.rank)}
    shape = [1 if axis in chosen else size for axis, size in enumerate(x.shape)]
    return b.add("reduction", [averages], [x], shape)


def _as_result(b: Builder, x: Value) -> Value:
    return b.reshape(b.cast(x, b.result.dtype), b.result.shape)


def _register_reduction(whole: str, along_axes: str, averages: bool) -> None:
    def translate(b: Builder, x: Value, axes: Sequence[int] | None, *_: Any) -> Value:
        b.check(x)
        return _as_result(b, reduce(b, b.cast(x, b.result.dtype), axes, averages))

    translates(along_axes)(translate)
    translates(whole)(lambda b, x, _: translate(b, x, None))


_register_reduction("mean", "mean.dim", True)
_register_reduction("sum", "sum.dim_IntList", False)


@translates("cumsum")
def _running_sum(b: Builder, x: Value, axis: int, _: Any) -> Value:
    require(x.rank, "its tensor has no axes")
    require(b.result.dtype is not torch.bool, "it sums in bools")
    last = b.transpose(_summands(b, x), axis, -1)
    rows = b.as_rows(last)
    sums = b.add("fold", (ScalarFunction.add, True), [rows], rows.shape)
    return b.transpose(b.reshape(sums, last.shape), axis, -1)


def _summands(b: Builder, x: Value) -> Value:
    b.check(x, integers=True)
    return b.converted(x, b.result.dtype)


@translates("sum.dim_IntList", integers=True)
def _integer_sum(b: Builder, x: Value, axes: Sequence[int] | None, *_: Any) -> Value:
    require(x.rank, "its tensor has no axes")
    summed = sorted({axis % x.rank for axis in axes or range(x.rank)})
    kept = [axis for axis in range(x.rank) if axis not in summed]
    rows = b.as_rows(b.permute(_summands(b, x), kept + summed), len(summed))
    sums = b.add("fold", (ScalarFunction.add, False), [rows], (rows.shape[0], 1))
    return b.reshape(sums, b.result.shape)


translates("sum", integers=True)(lambda b, x, _: _integer_sum(b, x, None))


def _length(b: Builder, x: Value, axes: Sequence[int] | None) -> Value:
    b.check(x)
    return b.apply("sqrt", reduce(b, b.apply("multiply", x, x), axes, False))


@translates("linalg_vector_norm")
def _vector_norm(b: Builder, x: Value, order: float, axes: Sequence[int] | None, *_: Any) -> Value:
    require(order == 2, f"it is the norm of order {order}")
    if prod(x.shape) == prod(b.result.shape):  # Of single values, whose squares could overflow.
        b.check(x)
        return _as_result(b, b.apply("abs", x))
    return _as_result(b, _length(b, x, axes))


@translates("_weight_norm_interface")
def _weight_norm(b: Builder, direction: Value, gain: Value, kept: int) -> list[Value]:
    require_same_type(direction, gain)
    require(direction.rank > 1, "its weight has one axis")
    axes = [axis for axis in range(direction.rank) if axis != kept % direction.rank]
    length = _length(b, direction, axes)
    require(gain.shape == length.shape, "its gain has the wrong shape")
    factor = b.apply("divide", gain, length)
    return [b.cast(b.apply("multiply", direction, factor), direction.dtype)]


@translates("var.correction")
def _variance(b: Builder, x: Value, axes: Sequence[int] | None, correction: Any, _: bool) -> Value:
    """Eager sums in float64, so neither a large mean nor large squares may spoil the result."""
    b.check(x)
    require(x.rank, "its tensor has no axes")
    axes = axes or range(x.rank)
    first = x
    for axis in axes:
        first = b.slice(first, axis, 0, 1)
    # A large mean has a large rounding error, while one of the values is subtracted exactly.
    shifted = b.apply("subtract", x, first)
    # With the divisor inside the squares, their sum overflows only if the variance does.
    divisor = _degrees_of_freedom(b, [x.shape[axis] for axis in axes], correction)
    shifted = b.apply("multiply", shifted, b.apply("divide", 1, b.apply("sqrt", divisor)))
    centred = b.apply("subtract", shifted, reduce(b, shifted, axes, True))
    return _as_result(b, reduce(b, b.apply("multiply", centred, centred), axes, False))


def _degrees_of_freedom(b: Builder, sizes: Sequence[Size], correction: float | None) -> Any:
    correction = 1 if correction is None else correction
    if isinstance(count := prod(sizes), int):
        require(count > correction, "it has too few values")
        return count - correction
    require(correction <= 1, "it may have too few values")
    return b.apply("subtract", b.integer(count, torch.float32), correction)
