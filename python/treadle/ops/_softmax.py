from treadle import _native
from treadle.ops._arrays import Array, allocator, common_type


def softmax(
    input: Array,
    axis: int = -1,
    *,
    logarithm: bool = False,
    zeroes_masked_rows: bool = False,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """Returns `exp(input) / exp(input).sum(axis)`, or with `logarithm` the logarithm of that.

    With `zeroes_masked_rows`, a row of minus infinity alone gives zeros, rather than NaN. `out` may
    be `input`. The other keywords are those of `linear`.
    """
    target = allocator(common_type(input=input)) if out is None else out
    return _native.softmax(input, (logarithm, zeroes_masked_rows, axis), target, threads)


def softmax_backward(
    output_gradient: Array,
    output: Array,
    axis: int = -1,
    *,
    logarithm: bool = False,
    zeroes_masked_rows: bool = False,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """Returns the gradient of `softmax`'s input, from the `output` that it gave."""
    data_type = common_type(output_gradient=output_gradient, output=output)
    target = allocator(data_type) if out is None else out
    return _native.softmax_backward(
        output_gradient, output, (logarithm, zeroes_masked_rows, axis), target, threads
    )
