"""The machine's own limits, measured at the current thread count. The best round counts."""

import ctypes
import functools

import numpy as np

from bench import arrays, native
from treadle._bench import timing


def peak_flops(threads: int, name: str) -> float:
    """Operations a second of the bare instructions: "FMA", "bf16" or "int8". 0 if there is none."""
    flops = float(native.treadle().bench_peak_flops(name.encode()))
    if not flops:
        return 0
    return (
        threads * flops / _best_seconds(native.Job(native.treadle(), "bench_peak", name.encode()))
    )


def read_seconds(size: int, threads: int) -> float:
    """The time to read that many bytes again, from whichever cache or memory holds them."""
    if not size:
        return 0
    # Sizes that agree in their first three bits share a measurement.
    unit = 1 << max(size.bit_length() - 3, 0)
    near = size // unit * unit
    return _measured_read_seconds(near, threads) * size / near


@functools.cache
def _measured_read_seconds(size: int, _threads: int) -> float:
    buffer = arrays.pointer(arrays.blank((size,), np.uint8))
    job = native.Job(native.treadle(), "bench_reading", buffer, ctypes.c_size_t(size))
    return _best_seconds(job)


def _best_seconds(job: native.Job) -> float:
    return min(timing.alternate([job.loop], seconds=0, fewest_rounds=3)[0])
