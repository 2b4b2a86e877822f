"""The machine's own limits, measured at the current thread count. The best round counts."""

import ctypes

import numpy as np

from bench import arrays, native
from treadle._bench import timing


def peak_flops(threads: int, *, bf16: bool) -> float:
    """FLOP/s of FMAs alone, or of bf16 products alone: 0 if the ISA has none."""
    flops = float(native.treadle().bench_peak_flops(bf16))
    if not flops:
        return 0
    return threads * flops / _best_seconds(native.Job(native.treadle(), "bench_peak", bf16))


def read_seconds(size: int) -> float:
    """The time to read that many bytes again, from whichever cache or memory holds them."""
    buffer = arrays.pointer(arrays.blank((size,), np.uint8))
    job = native.Job(native.treadle(), "bench_reading", buffer, ctypes.c_size_t(size))
    return _best_seconds(job)


def _best_seconds(job: native.Job) -> float:
    return min(timing.alternate([job.loop], seconds=0, fewest_rounds=3)[0])
