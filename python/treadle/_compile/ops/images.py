"""Pooling, padding and resizing."""

from collections.abc import Sequence
from typing import Any

import torch

from treadle._bridge.conv import per_axis
from treadle._compile import interpolation
from treadle._compile.builder import Builder
from treadle._compile.errors import require
from treadle._compile.ops.checks import require_fixed
from treadle._compile.ops.norms import reduce
from treadle._compile.registry import translates
from treadle._compile.values import Symbolic, Value, rounded
from treadle._native import PadMode, PoolKind, ResizeMode


def pool_attributes(
    axes: int,
    kind: PoolKind,
    window: Sequence[Sequence[int]],
    ceil_mode: bool = False,
    counts_padding: bool = True,
) -> tuple[Any, ...]:
    """`window` is the kernel, stride, dilation and padding."""
    return kind, *(per_axis(sizes, axes) for sizes in window), ceil_mode, counts_padding


def _pool(b: Builder, x: Value, axes: int, *spec: Any) -> list[Value]:
    """The output, and the indices of the maxima if they are used."""
    shape = (b.result[0] if isinstance(b.result, list) else b.result).shape
    batch = (1,) * (axes + 2 - x.rank)
    types = [x.dtype, torch.int64] if b.uses_extra_results else [x.dtype]
    b.check(x)
    images, results = b.reshape(x, (*batch, *x.shape)), [Value(at, batch + shape) for at in types]
    made = b.add_many("pool", pool_attributes(axes, *spec), [images], results)
    return [b.reshape(part, shape) for part in made]


def even_window(x: Value, counts: Sequence[Any]) -> list[list[int]]:
    """Of an adaptive pool, whose windows must be of one size and must not overlap."""
    sizes = x.shape[-len(counts) :]
    require_fixed(*sizes, *counts)
    pairs = list(zip(sizes, counts, strict=True))
    require(all(count and size % count == 0 for size, count in pairs), "its windows are uneven")
    return [[size // count for size, count in pairs], [], [], []]


def _register_pools(axes: int) -> None:
    @translates(f"max_pool{axes}d_with_indices")
    def maximum(b: Builder, x: Value, *options: Any) -> list[Value]:
        kernel, stride, padding, dilation, ceil_mode = options
        return _pool(b, x, axes, PoolKind.max, (kernel, stride, dilation, padding), ceil_mode)

    @translates(f"avg_pool{axes}d")
    def average(b: Builder, x: Value, *options: Any) -> Value:
        kernel, stride, padding, ceil_mode, counts_padding, divisor = options
        require(axes < 3 or x.dtype is torch.float32, "PyTorch takes only float32 here")
        require(divisor is None, "it has a divisor of its own")
        window: Any = kernel, stride, [], padding
        return _pool(b, x, axes, PoolKind.average, window, ceil_mode, counts_padding)[0]

    @translates(f"adaptive_max_pool{axes}d")
    def adaptive_maximum(b: Builder, x: Value, counts: Sequence[int]) -> list[Value]:
        return _pool(b, x, axes, PoolKind.max, even_window(x, counts))

    @translates(f"_adaptive_avg_pool{axes}d", symbols=True)
    def adaptive_average(b: Builder, x: Value, _: Any) -> Value:
        b.check(x)
        counts, sizes = b.result.shape[-axes:], x.shape[-axes:]
        shrunk = [axis for axis in range(-axes, 0) if counts[axis] != sizes[axis]]
        if all(counts[axis] == 1 for axis in shrunk):
            return reduce(b, x, shrunk, True) if shrunk else x
        return _pool(b, x, axes, PoolKind.average, even_window(x, counts))[0]


_register_pools(2)
_register_pools(3)


def _pad(b: Builder, x: Value, mode: PadMode, amounts: Sequence[Any], value: float = 0) -> Value:
    """`amounts` go before and after each axis, from the last axis on."""
    before = [0] * (x.rank - len(amounts) // 2) + list(amounts[::2])[::-1]
    require_fixed(*before, value)
    for size, first, last in zip(reversed(x.shape), amounts[::2], amounts[1::2], strict=False):
        if isinstance(size, int) and isinstance(last, int):
            require(size + min(first, 0) + min(last, 0) >= 0, "it cuts off more than there is")
    if mode is not PadMode.constant:
        require_fixed(*amounts)
        require(min(amounts) >= 0, "its padding is negative")
    return b.add("pad", (before, mode, rounded(value, x.dtype)), [x])


def _register_pad(mode: PadMode, *names: str) -> None:
    translates(*names, symbols=True)(lambda b, x, *rest: _pad(b, x, mode, *rest))


_register_pad(PadMode.constant, "constant_pad_nd")
_register_pad(PadMode.reflect, *(f"reflection_pad{axes}d" for axes in (1, 2, 3)))
_register_pad(PadMode.replicate, *(f"replication_pad{axes}d" for axes in (1, 2, 3)))


@translates(interpolation.NAME, symbols=True)
def _resize(
    b: Builder, x: Value, _: Any, scales: Sequence[float] | None, mode: str, *rest: Any
) -> Value:
    aligns_corners, recomputes_scales, _ = rest
    scales = [] if scales is None or recomputes_scales else scales
    require(not any(isinstance(scale, Symbolic) for scale in scales), "its scale varies")
    kind = ResizeMode.linear if mode.endswith("linear") else ResizeMode[mode.replace("-", "_")]
    return b.add("resize", (kind, bool(aligns_corners), *[*scales, 0.0, 0.0][:2]), [x])


@translates("pixel_shuffle")
def _pixel_shuffle(b: Builder, x: Value, factor: int) -> Value:
    require(x.rank == 4, "its input is not a batch of images")
    batch, _, height, width = x.shape
    cells = b.reshape(x, (batch, b.result.shape[1], factor, factor, height, width))
    return b.reshape(b.permute(cells, (0, 1, 4, 2, 5, 3)), b.result.shape)
