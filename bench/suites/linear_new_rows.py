"""What Linear's first call with a row count costs over its second.

The layer is tiny, so that its arithmetic does not drown the difference, and no other suite uses it.
"""

import ctypes
from collections.abc import Iterator

import numpy as np

from bench import arrays, contest, native, report
from bench.linear import native_loops
from bench.linear.layer import make_layer
from bench.session import Session, Suite
from treadle._bench import benchdnn, contenders
from treadle._bench.product_sizes import linear_sizes

_PROBLEMS = benchdnn.parse(['mb1024ic24oc16n"new_rows"'], __name__)
_HEADINGS = ("Name", "Shape", "Threads", "Row counts", "New µs", "Repeated µs", "Extra µs")


def _run(session: Session) -> Iterator[report.Table]:
    if session.own_problems or not session.filtered(_PROBLEMS):
        return
    [problem] = _PROBLEMS
    layer = make_layer(problem)
    most_rows = linear_sizes(problem)[0]
    # Each thread count gets row counts of its own, so that all of them are new.
    unseen = np.random.default_rng(0).permutation(np.arange(1, most_rows, dtype=np.int64))
    shares = np.array_split(unseen, len(session.thread_counts))
    rows, results = [], []
    for threads, share in zip(session.each_thread_count(), shares, strict=True):
        # It starts with the most rows, which brings every buffer into the cache.
        steps = np.repeat([most_rows, *share], 2)
        seconds = np.zeros(len(steps))
        call = native_loops.Call(layer, "f32")
        sweep = arrays.pointer(steps), arrays.pointer(seconds), ctypes.c_size_t(len(steps))
        job = native.Job(native.treadle(), "bench_row_sweep", call, *sweep)
        contender = contenders.Contender(job.loop, call.answers)
        contenders.check(contender, [layer.output()], contest.F32_TOLERANCE, "Treadle")

        new, repeated = seconds[2::2], seconds[3::2]
        samples = {"new": new, "repeated": repeated, "extra": new - repeated}
        medians = {f"{key}_seconds": float(np.median(times)) for key, times in samples.items()}
        results.append({"threads": threads, **medians})
        cells = [problem.name, problem.shape, str(threads), str(len(share))]
        rows.append([*cells, *map(report.microseconds, medians.values())])
    title = "Linear, a new row count over a repeated one, from C++ (medians)"
    yield report.Table(title, _HEADINGS, rows, {"results": results})


SUITE = Suite(_run, rivals=["Treadle repeated"])
