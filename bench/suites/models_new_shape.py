"""What a compiled model's first call on a size costs over its second.

The sizes are small, so that the arithmetic does not drown the difference. A recompilation would
show in the last column. MobileNetV2 is left out: its padding branches on whether each of five sizes
is even, so Dynamo would compile up to 32 graphs.
"""

import dataclasses
from collections.abc import Iterator

import numpy as np

from bench import report
from bench.models import problems
from bench.rivals import PYTORCH
from bench.session import Session, Suite
from treadle._bench import contenders, timing
from treadle._bench.contenders import Array
from treadle._bench.problem import Problem

_PROBLEMS = problems.parse(
    'mb1t40n"minilm"',
    'mb1ih104n"resnet18"',
    'mb1t40n"tts_angular"',
)
_SIZES = 32
"""Those just below a problem's own."""
_HEADINGS = ("Name", "Shape", "Threads", "New µs", "Repeated µs", "Extra µs", "Largest extra µs")


def _run(session: Session) -> Iterator[report.Table]:
    rows, results = [], []
    for problem in problems.chosen(session, _PROBLEMS):
        for threads in session.each_thread_count():
            new, repeated = _sweep(problem, threads).T
            samples = {"new": new, "repeated": repeated, "extra": new - repeated}
            figures = {f"{key}_seconds": float(np.median(each)) for key, each in samples.items()}
            figures["largest_extra_seconds"] = float(samples["extra"].max())
            results.append({"name": problem.name, "threads": threads, **figures})
            cells = map(report.microseconds, figures.values())
            rows.append([problem.name, problem.shape, str(threads), *cells])
    if rows:
        title = f"Whole models, frozen, a new size over a repeated one (medians of {_SIZES} sizes)"
        yield report.Table(title, _HEADINGS, rows, {"results": results})


def _sweep(problem: Problem, threads: int) -> Array:
    """For each size, the seconds of the first call and of the second."""
    from bench.models import in_pytorch, zoo

    workload = zoo.load(problem)
    compiled = in_pytorch.compile_with_treadle(workload, threads, freeze=True)
    key = "ih" if "ih" in problem.sizes else "t"
    # Dynamo takes two sizes to learn that one varies.
    warm_ups = [0, -1]
    times = []
    for less in [*warm_ups, *(1 + np.random.default_rng(0).permutation(_SIZES))]:
        sizes = {**problem.sizes, key: problem.sizes[key] - int(less)}
        inputs = zoo.inputs(dataclasses.replace(problem, sizes=sizes))
        contender = in_pytorch.contender(compiled, inputs)
        times.append([_time(contender), _time(contender)])
        contenders.check(contender, zoo.answers(workload.model, inputs), zoo.TOLERANCE, "Treadle")
        contender.loop.run(1)  # Last, so that the next size too finds its weights in the caches.
    return np.array(times[len(warm_ups) :])


def _time(contender: contenders.Contender) -> float:
    return timing.timed(lambda: contender.loop.run(1))[1]


SUITE = Suite(_run, rivals=["Treadle repeated"], needs=[PYTORCH])
