"""Views, constants, and the operators that only move values."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch

from treadle._compile.builder import Builder
from treadle._compile.errors import require
from treadle._compile.formulas import Applied, Size, formula
from treadle._compile.ops.checks import require_fixed
from treadle._compile.registry import translates
from treadle._compile.values import INTEGER_TYPES, Symbolic, Value, name_of, rounded, type_of
from treadle._native import Arithmetic


@translates(
    *("view", "_unsafe_view", "alias", "detach", "unsqueeze"),
    *("squeeze", "squeeze.dim", "squeeze.dims"),
    symbols=True,
    free=True,
)
def _reshape(b: Builder, x: Value, *_: Any) -> Value:
    return b.reshape(x, b.result.shape)


@translates("expand", symbols=True, free=True)
def _expand(b: Builder, x: Value, *_: Any) -> Value:
    return b.expand(x, b.result.shape)


translates("permute", free=True)(Builder.permute)
translates("t", "transpose.int", free=True)(Builder.transpose)


def _position(index: Any, size: Size) -> Size:
    """A negative one counts from the end."""
    index = index.size if isinstance(index, Symbolic) else index or 0
    known = isinstance(index, int)
    if index >= 0 if known else index.is_nonnegative:
        return index
    if known:
        return max(size + index, 0) if isinstance(size, int) else _at_least_zero(size + index)
    is_negative = Applied(Arithmetic.minimum, _at_least_zero(-index), 1)
    offset = Applied(Arithmetic.multiply, is_negative, formula(size))
    return _at_least_zero(Applied(Arithmetic.add, formula(index), offset))


def _at_least_zero(size: Size) -> Applied:
    return Applied(Arithmetic.maximum, formula(size), 0)


@translates("slice.Tensor", symbols=True, free=True)
def _slice(b: Builder, x: Value, axis: int, start: Any, _: Any, step: int) -> Value:
    require_fixed(axis, step)
    return b.slice(x, axis, _position(start, x.shape[axis]), b.result.shape[axis], step)


@translates("select.int", symbols=True, free=True)
def _select(b: Builder, x: Value, axis: int, index: Any) -> Value:
    require_fixed(axis)
    return b.reshape(b.slice(x, axis, _position(index, x.shape[axis]), 1), b.result.shape)


@translates("split.Tensor", "split_with_sizes", "unsafe_split.Tensor", symbols=True, free=True)
def _split(b: Builder, x: Value, _: Any, axis: int) -> list[Value]:
    require_fixed(axis)
    counts = [part.shape[axis] for part in b.result]
    starts = accumulate(counts, initial=0)
    return [b.slice(x, axis, start, count) for start, count in zip(starts, counts, strict=False)]


@translates("unbind.int", free=True)
def _unbind(b: Builder, x: Value, axis: int) -> list[Value]:
    return [b.reshape(b.slice(x, axis, at, 1), part.shape) for at, part in enumerate(b.result)]


def _filled(b: Builder, number: Any) -> Value:
    if isinstance(number, Symbolic):
        b.formula(number.size)
        # PyTorch would refuse a size that overflows float16.
        is_held = number.dtype is torch.int64 and b.result.dtype is not torch.float16
        require(is_held, "its number varies from call to call")
    if isinstance(number, Symbolic) or b.result.dtype in INTEGER_TYPES:
        return b.expand(b.converted(number, b.result.dtype), b.result.shape)
    require_fixed(number)
    return b.add("constant", [rounded(number, b.result.dtype)], [], dtype=b.result.dtype)


def _register_fill(names: Sequence[str], number_among: Any) -> None:
    translates(*names, symbols=True, free=True)(lambda b, *rest: _filled(b, number_among(rest)))


_register_fill(["zeros", "zeros_like", "new_zeros"], lambda _: 0)
_register_fill(["ones", "ones_like", "new_ones"], lambda _: 1)
_register_fill(["scalar_tensor"], lambda arguments: arguments[0])
_register_fill(["full", "full_like", "fill.Scalar"], lambda arguments: arguments[1])
_register_fill(["new_full"], lambda arguments: arguments[2])


@translates("arange", "arange.start", "arange.start_step", symbols=True, free=True)
def _range(b: Builder, *arguments: Any) -> Value:
    numbers = arguments[:-4]  # The rest describe the tensor.
    start = numbers[0] if len(numbers) > 1 else 0
    step = numbers[2] if len(numbers) > 2 else 1
    # Eager's vector loop rounds each start of a vector, which narrow types would show.
    is_exact = b.result.dtype in (torch.float32, torch.int32, torch.int64)
    require(is_exact, f"a range of {name_of(b.result.dtype)} is not supported")
    if b.result.dtype is not torch.float32:
        require(all(type_of(each) is torch.int64 for each in numbers), "its bounds are floats")
    values = b.iota(b.result.shape[0])
    if step != 1:
        values = b.scalar("multiply", values, b.converted(step, torch.int64))
    if start != 0:
        values = b.scalar("add", values, b.converted(start, torch.int64))
    return b.converted(values, b.result.dtype)


@translates("clone", "lift_fresh_copy", "_to_copy", "prims::convert_element_type")
def _copy(b: Builder, x: Value, *_: Any) -> Value:
    # Dynamo passes a float that may vary as a float64 without axes.
    if (x.dtype, x.rank, b.result.dtype) != (torch.float64, 0, torch.float32):
        b.check(x, integers=True)
    if x.dtype.is_floating_point and b.result.dtype in (torch.int32, torch.int64):
        # NaN and what does not fit have no defined result. They give the least value, as on x86.
        least = torch.iinfo(b.result.dtype).min
        x = b.cast(x, torch.float32)
        x = b.apply("select", b.apply("less", b.apply("abs", x), -least), x, least)
        return b.scalar("cast", x, dtype=b.result.dtype)
    return b.converted(x, b.result.dtype)


@translates("copy")
def _overwrite(b: Builder, _: Value, source: Value, *__: Any) -> Value:
    require(source.rank <= b.result.rank, "its source has more axes than its result")
    return b.expand(_copy(b, source), b.result.shape)


def _concatenate(b: Builder, parts: Sequence[Value], axis: int) -> Value:
    parts = [b.converted(part, b.result.dtype) for part in parts]
    return parts[0] if len(parts) == 1 else b.add("concat", [axis % b.result.rank], parts)


@translates("cat")
def _cat(b: Builder, parts: Sequence[Value], axis: int) -> Value:
    b.check(b.result, integers=True)
    return _concatenate(b, [part for part in parts if 0 not in part.shape], axis)


@translates("stack")
def _stack(b: Builder, parts: Sequence[Value], axis: int) -> Value:
    shape = list(b.result.shape)
    shape[axis] = 1
    return _concatenate(b, [b.reshape(part, shape) for part in parts], axis)


@translates("roll")
def _roll(b: Builder, x: Value, shifts: Sequence[int], axes: Sequence[int]) -> Value:
    require(axes and x.rank, "it rolls the flattened tensor")
    b.check(x, integers=True)
    for shift, axis in zip(shifts, axes, strict=True):
        require_fixed(size := x.shape[axis])
        if cut := -shift % size:
            x = _concatenate(b, [b.slice(x, axis, cut, size - cut), b.slice(x, axis, 0, cut)], axis)
    return x


@translates("repeat", symbols=True)
def _repeat(b: Builder, x: Value, counts: Sequence[Any]) -> Value:
    sizes = (1,) * (len(counts) - x.rank) + x.shape
    narrow: list[Size] = []
    wide: list[Size] = []
    for count, size in zip(counts, sizes, strict=True):
        if count != 1:
            narrow.append(1)
            wide.append(count.size if isinstance(count, Symbolic) else count)
        narrow.append(size)
        wide.append(size)
    return b.reshape(b.expand(b.reshape(x, narrow), wide), b.result.shape)
