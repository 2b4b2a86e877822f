"""What the whole process shares: the choice of kernels, and the cache of operators."""

import sys
from typing import NamedTuple

from treadle import _native


class CacheStats(NamedTuple):
    entries: int
    bytes: int
    limit: int
    hits: int
    misses: int
    evictions: int


def isa() -> str:
    """The kernels in use, such as "avx2": the best that the CPU runs and TREADLE_MAX_ISA allows."""
    return _native.isa()


def cache_stats() -> CacheStats:
    """The state of the cache of operators, which holds no weights and no scratch."""
    return CacheStats(*_native.cache_stats())


def set_cache_limit(bytes: int) -> None:
    """Bounds the cache of operators. The least recently used leave first."""
    if bytes < 0:
        raise ValueError(f"bytes is {bytes}, expected 0 or more")
    _native.set_cache_limit(min(bytes, sys.maxsize))


def clear_cache() -> None:
    """Empties the cache of operators and zeroes its counters. Packed weights stay valid."""
    _native.clear_cache()
