from collections.abc import Mapping

from treadle import _native
from treadle._native import DataType, Math
from treadle.ops._arrays import Array, allocator, choose_math, common_type, parse_seed

_NAMES = ("query", "key", "value", "mask")


def attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None = None,
    *,
    scale: float | None = None,
    causal: bool = False,
    dropout: float = 0.0,
    seed: int = 0,
    log_sum_exp: Array | None = None,
    out: Array | None = None,
    fast_math: bool = False,
    threads: int | None = None,
) -> Array:
    """Returns `dropout(softmax(scale * query @ key.mT + mask)) @ value`.

    Args:
        query: Of shape [batch, heads, queries, size].
        key: Of shape [batch, key heads, keys, size]. Consecutive heads share a key head.
        value: Of shape [batch, key heads, keys, value size].
        mask: Floats that broadcast to [batch, heads, queries, keys]. Minus infinity hides a key.
        scale: By default, 1 / sqrt(size).
        causal: Query i sees keys 0 to i.
        dropout: The share of the softmax's weights to zero.
        seed: With a weight's place, it decides whether that is dropped.
        log_sum_exp: A float32 array of shape [batch, heads, queries], which receives what
            `attention_backward` needs.

    The other keywords are those of `linear`.
    """
    data_type = common_type(query=query, key=key, value=value)
    options = _options(scale, causal, choose_math(data_type, fast_math), dropout, seed)
    target = allocator(data_type) if out is None else out
    return _native.attention_forward(
        (query, key, value, mask), options, log_sum_exp, target, threads
    )


def attention_backward(
    output_gradient: Array,
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None = None,
    *,
    output: Array,
    log_sum_exp: Array,
    scale: float | None = None,
    causal: bool = False,
    dropout: float = 0.0,
    seed: int = 0,
    out: Mapping[str, Array | None] | None = None,
    fast_math: bool = False,
    threads: int | None = None,
) -> dict[str, Array]:
    """Returns the gradients of `attention`, by name: "query", "key" and "value".

    Args:
        output_gradient: Of the shape of the forward result.
        output: What `attention` returned.
        log_sum_exp: What `attention` wrote there.
        out: Names the gradients to compute, and gives each an array to receive it, or None for a
            new one. It may include "mask", whose gradient has the shape [batch, heads, queries,
            keys], and is float32 if new.

    The other arguments are those of the forward call.
    """
    factors = {"query": query, "key": key, "value": value}
    targets = dict.fromkeys(_NAMES)
    for name, array in (dict.fromkeys(factors) if out is None else out).items():
        if name not in _NAMES:
            raise ValueError(f"out has the key {name!r}, expected any of {', '.join(_NAMES)}")
        data_type = common_type(**{name: factors[name]}) if name in factors else DataType.f32
        targets[name] = allocator(data_type) if array is None else array
    gradients = _native.attention_backward(
        output_gradient,
        (query, key, value, mask),
        (output, log_sum_exp),
        _options(scale, causal, choose_math(common_type(**factors), fast_math), dropout, seed),
        tuple(targets.values()),
        threads,
    )
    return {name: array for name, array in zip(_NAMES, gradients, strict=True) if array is not None}


def _options(
    scale: float | None, causal: bool, math: Math, dropout: float, seed: int
) -> tuple[float | None, bool, Math, float, int]:
    scale = None if scale is None else float(scale)
    return scale, bool(causal), math, float(dropout), parse_seed(seed)
