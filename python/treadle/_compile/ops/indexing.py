"""The operators that look values up. On an index out of range, a Program declines the call."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod
from typing import Any

import torch

from treadle._compile.builder import Builder
from treadle._compile.errors import require
from treadle._compile.ops.checks import require_same_type
from treadle._compile.registry import translates
from treadle._compile.strides import placement
from treadle._compile.values import Value


def _checked(b: Builder, indices: Value) -> Value:
    require(indices.dtype in (torch.int32, torch.int64), "its indices are not int32 or int64")
    return b.converted(indices, torch.int64)


def _take(b: Builder, x: Value, axes: range, indices: Value, *, wraps: bool) -> Value:
    """Along neighbouring axes, as if they were one. With `wraps`, indices may be negative."""
    before, after = x.shape[: axes.start], x.shape[axes.stop :]
    rows = b.reshape(x, (prod(before), prod(x.shape[axes.start : axes.stop]), prod(after)))
    flat = b.reshape(_checked(b, indices), [prod(indices.shape)])
    taken = b.add("gather", [wraps], [rows, flat], (prod(before), *flat.shape, prod(after)))
    return b.reshape(taken, (*before, *indices.shape, *after))


@translates("embedding")
def _embedding(b: Builder, table: Value, indices: Value, *_: Any) -> Value:
    require(table.rank == 2, "its table is not a matrix")
    return _take(b, table, range(1), indices, wraps=False)


@translates("index_select")
def _select(b: Builder, x: Value, axis: int, indices: Value) -> Value:
    require(x.rank and indices.rank <= 1, "its tensors have the wrong axes")
    axis %= x.rank
    return _take(b, x, range(axis, axis + 1), indices, wraps=False)


def _flat_places(b: Builder, places: Sequence[Value], sizes: Sequence[Any]) -> Value:
    """In row-major order. Each must lie within its size."""
    flat = places[0]
    for place, size in zip(places[1:], sizes[1:], strict=True):
        flat = b.scalar("add", b.scalar("multiply", flat, b.integer(size)), place)
    return flat


def _has_axes_in_order(indices: Value) -> bool:
    assert indices.node is not None
    _, *strides = placement(indices.node.meta["val"])
    return all(outer >= inner for outer, inner in pairwise(filter(None, strides)))


@translates("index.Tensor")
def _index(b: Builder, x: Value, indices: Sequence[Value | None]) -> Value:
    given = {axis: _checked(b, each) for axis, each in enumerate(indices) if each is not None}
    require(given, "it has no indices")
    # Eager's result follows the indices' layout, and the traced one does not.
    require(all(map(_has_axes_in_order, filter(None, indices))), "its indices are transposed")
    axes, places = list(given), list(given.values())
    sizes = [x.shape[axis] for axis in axes]
    first = axes[0]
    if axes[-1] - first >= len(axes):  # Axes that lie apart move to the front.
        x, first = b.permute(x, axes + [axis for axis in range(x.rank) if axis not in given]), 0
    if len(axes) > 1:
        places = [b.scalar("index", at, b.integer(n)) for at, n in zip(places, sizes, strict=True)]
    return _take(b, x, range(first, first + len(axes)), _flat_places(b, places, sizes), wraps=True)


@translates("gather")
def _gather(b: Builder, x: Value, axis: int, indices: Value, _: bool) -> Value:
    require(x.rank and x.rank == indices.rank, "its tensors have the wrong axes")
    require(indices.dtype is torch.int64, "its indices are not int64")
    axis %= x.rank
    others = [other for other in range(x.rank) if other != axis]
    for other in others:
        x = b.slice(x, other, 0, indices.shape[other])
    # Looking each index up in a range checks it against its own axis.
    places = _take(b, b.iota(x.shape[axis]), range(1), indices, wraps=False)
    if (step := prod(x.shape[axis + 1 :])) != 1:
        places = b.scalar("multiply", places, b.integer(step))
    if others:
        counts = [b.iota(1 if at == axis else n, x.rank - 1 - at) for at, n in enumerate(x.shape)]
        places = b.scalar("add", places, _flat_places(b, counts, x.shape))
    return _take(b, x, range(x.rank), places, wraps=False)


@translates("index_copy")
def _index_copy(b: Builder, x: Value, axis: int, indices: Value, updates: Value) -> Value:
    require(x.rank == updates.rank and indices.rank == 1, "its tensors have the wrong axes")
    require(indices.dtype is torch.int64, "its indices are not int64")
    require_same_type(x, updates)
    # Each slice has a set-up cost, which pays only for large ones, as in a cache of keys.
    require(x.rank == 4 and axis % x.rank == 2, "it writes to something other than positions")
    return b.add("index_copy", [axis % x.rank], [x, indices, updates])
