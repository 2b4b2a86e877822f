from treadle import _native
from treadle.ops._arrays import Activation, Array, allocator, common_type, parse_seed


def elementwise(
    input: Array,
    *,
    activation: Activation = None,
    factor: Array | None = None,
    residual: Array | None = None,
    dropout: float = 0.0,
    seed: int = 0,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """Returns `dropout(activation(input) * factor) + residual`, in one pass over memory.

    Args:
        factor: It broadcasts to the input's shape, as `residual` does, and may be boolean.
        dropout: The share of values to zero. `seed` decides which.
        out: Receives the result, in any type and layout. It may be one of the other arrays.

    The other keywords are those of `linear`.
    """
    target = allocator(common_type(input=input)) if out is None else out
    return _native.elementwise(
        input, activation, factor, residual, float(dropout), parse_seed(seed), target, threads
    )


def elementwise_backward(
    output_gradient: Array,
    input: Array | None = None,
    *,
    activation: Activation = None,
    factor: Array | None = None,
    dropout: float = 0.0,
    seed: int = 0,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """Returns the gradient of `elementwise`'s input, which it needs if there is an activation."""
    target = allocator(common_type(output_gradient=output_gradient)) if out is None else out
    return _native.elementwise_backward(
        output_gradient,
        input,
        activation,
        factor,
        float(dropout),
        parse_seed(seed),
        target,
        threads,
    )
