"""Views, constants, and the operators that only move values."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch

from treadle._compile.builder import (
    Builder,
    Symbolic,
    Value,
    fixed,
    require,
    rounded,
    translates,
)
from treadle._compile.formulas import Applied, Size, formula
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
    fixed(axis, step)
    return b.slice(x, axis, _position(start, x.shape[axis]), b.result.shape[axis], step)


@translates("select.int", symbols=True, free=True)
def _select(b: Builder, x: Value, axis: int, index: Any) -> Value:
    fixed(axis)
    return b.reshape(b.slice(x, axis, _position(index, x.shape[axis]), 1), b.result.shape)


@translates("split.Tensor", "split_with_sizes", "unsafe_split.Tensor", symbols=True, free=True)
def _split(b: Builder, x: Value, _: Any, axis: int) -> list[Value]:
    fixed(axis)
    counts = [part.shape[axis] for part in b.result]
    starts = accumulate(counts, initial=0)
    return [b.slice(x, axis, start, count) for start, count in zip(starts, counts, strict=False)]


@translates("unbind.int", free=True)
def _unbind(b: Builder, x: Value, axis: int) -> list[Value]:
    return [b.reshape(b.slice(x, axis, at, 1), part.shape) for at, part in enumerate(b.result)]


def _filled(b: Builder, number: Any) -> Value:
    fixed(number)
    return b.add("constant", [rounded(number, b.result.dtype)], [], dtype=b.result.dtype)


def _register_fill(names: Sequence[str], number_among: Any) -> None:
    translates(*names, symbols=True, free=True)(lambda b, *rest: _filled(b, number_among(rest)))


_register_fill(["zeros", "zeros_like", "new_zeros"], lambda _: 0)
_register_fill(["ones", "ones_like", "new_ones"], lambda _: 1)
_register_fill(["scalar_tensor"], lambda arguments: arguments[0])
_register_fill(["full", "full_like", "fill.Scalar"], lambda arguments: arguments[1])
_register_fill(["new_full"], lambda arguments: arguments[2])


@translates("clone", "_to_copy", "prims::convert_element_type")
def _copy(b: Builder, x: Value, *_: Any) -> Value:
    b.check(x)
    return b.cast(x, b.result.dtype)


@translates("copy")
def _overwrite(b: Builder, _: Value, source: Value, *__: Any) -> Value:
    require(source.rank <= b.result.rank, "its source has more axes than its result")
    return b.expand(_copy(b, source), b.result.shape)


def _concatenate(b: Builder, parts: Sequence[Value], axis: int) -> Value:
    parts = [b.cast(part, b.result.dtype) for part in parts]
    return parts[0] if len(parts) == 1 else b.add("concat", [axis % b.result.rank], parts)


@translates("cat")
def _cat(b: Builder, parts: Sequence[Value], axis: int) -> Value:
    b.check(b.result)
    return _concatenate(b, [part for part in parts if 0 not in part.shape], axis)


@translates("stack")
def _stack(b: Builder, parts: Sequence[Value], axis: int) -> Value:
    shape = list(b.result.shape)
    shape[axis] = 1
    return _concatenate(b, [b.reshape(part, shape) for part in parts], axis)


@translates("roll")
def _roll(b: Builder, x: Value, shifts: Sequence[int], axes: Sequence[int]) -> Value:
    require(axes and x.rank, "it rolls the flattened tensor")
    b.check(x)
    for shift, axis in zip(shifts, axes, strict=True):
        fixed(size := x.shape[axis])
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


@translates("embedding")
def _embedding(b: Builder, table: Value, indices: Value, *_: Any) -> Value:
    require(indices.dtype in (torch.int32, torch.int64), "its indices are not int32 or int64")
    return b.add("embedding", (), [table, Value(torch.int64, indices.shape, indices.node, True)])
