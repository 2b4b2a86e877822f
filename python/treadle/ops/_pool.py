from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, TypedDict, Unpack

import numpy as np
from numpy.typing import NDArray

from treadle import _native
from treadle.ops._arrays import Array, Sizes, allocator, common_type

_Kind: TypeAlias = Literal["max", "average"]


class _Options(TypedDict, total=False):
    stride: Sizes | None
    dilation: Sizes
    padding: Sizes
    padding_end: Sizes | None
    ceil_mode: bool
    counts_padding: bool


def pool(
    input: Array,
    kind: _Kind,
    kernel: Sizes,
    *,
    return_indices: bool = False,
    indices: Array | None = None,
    out: Array | None = None,
    threads: int | None = None,
    **options: Unpack[_Options],
) -> Array:
    """Returns the maximum or the average of each window, as PyTorch defines them.

    Args:
        input: Of shape [batch, channels, ...], with one to three spatial axes.
        return_indices: Returns the pair of the maxima and their indices, for `pool_backward`.
        indices: Receives those indices. It is int32 or int64, of the result's shape.
        options: `stride`, `dilation`, `padding` and `ceil_mode`, as in PyTorch. `padding_end` is
            the padding after each axis, where it differs. `counts_padding=False` leaves the padding
            out of an average's divisor.

    The other keywords are those of `linear`.
    """
    target = allocator(common_type(input=input)) if out is None else out
    if return_indices and indices is None:
        indices = _empty_indices
    results = _native.pool(input, _form(kind, kernel, options), target, indices, threads)
    return results if return_indices else results[0]


def pool_backward(
    output_gradient: Array,
    input_shape: Sequence[int],
    kind: _Kind,
    kernel: Sizes,
    *,
    indices: Array | None = None,
    out: Array | None = None,
    threads: int | None = None,
    **options: Unpack[_Options],
) -> Array:
    """Returns the gradient of `pool`'s input. The maximum needs the `indices` that `pool` gave."""
    target = allocator(common_type(output_gradient=output_gradient)) if out is None else out
    form = _form(kind, kernel, options)
    return _native.pool_backward(output_gradient, input_shape, form, indices, target, threads)


def _form(kind: _Kind, kernel: Sizes, options: _Options) -> tuple[object, ...]:
    if unknown := options.keys() - _Options.__optional_keys__:
        raise TypeError(f"{min(unknown)!r} is no option of pooling")
    lists = (options.get(name) for name in ("stride", "dilation", "padding", "padding_end"))
    flags = bool(options.get("ceil_mode")), bool(options.get("counts_padding", True))
    return kind, kernel, *lists, *flags


def _empty_indices(*sizes: int) -> NDArray[Any]:
    return np.empty(sizes, np.int64)
