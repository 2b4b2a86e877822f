from treadle import _native
from treadle.ops._arrays import Array, allocator, choose_math, common_type


def matmul(
    left: Array,
    right: Array,
    *,
    out: Array | None = None,
    fast_math: bool = False,
    threads: int | None = None,
) -> Array:
    """Returns `left @ right`. Both have two or more axes, and the leading ones broadcast.

    The keywords are those of `linear`.
    """
    data_type = common_type(left=left, right=right)
    target = allocator(data_type) if out is None else out
    return _native.matmul(left, right, choose_math(data_type, fast_math), target, threads)
