from treadle import _native
from treadle.ops._arrays import Array, allocator, common_type


def embedding(
    indices: Array, weight: Array, *, out: Array | None = None, threads: int | None = None
) -> Array:
    """Returns `weight[indices]`.

    Args:
        indices: int32 or int64, of any shape. Each must name a row, so none is negative.
        weight: Of shape [rows, features].

    The keywords are those of `linear`.
    """
    target = allocator(common_type(weight=weight)) if out is None else out
    return _native.embedding(indices, weight, target, threads)


def embedding_backward(
    output_gradient: Array,
    indices: Array,
    rows: int,
    *,
    padding_index: int | None = None,
    out: Array | None = None,
    accumulate: bool = False,
    threads: int | None = None,
) -> Array:
    """Returns the gradient of `embedding`'s weight, which has that many rows.

    Args:
        padding_index: That row gets no gradient.
        accumulate: Adds to the rows of `out` that the indices name, and touches no others.
    """
    if accumulate and out is None:
        raise ValueError("accumulate is set, but there is no out to add to")
    target = allocator(common_type(output_gradient=output_gradient)) if out is None else out
    return _native.embedding_backward(
        output_gradient, indices, rows, padding_index, target, bool(accumulate), threads
    )
