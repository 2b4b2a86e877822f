"""From `torch.compile` to the first answer, against Inductor. Once each, on the most threads."""

import dataclasses
from collections.abc import Iterator

from bench import report
from bench.models import cold, problems
from bench.rivals import INDUCTOR, PYTORCH
from bench.session import Session, Suite
from treadle._bench.errors import BenchError
from treadle._bench.problem import Problem

_HEADINGS = ("Name", "Shape", "Treadle s", f"{INDUCTOR} s", "Ratio")
_ONE_OF_EACH_KIND = {"minilm", "resnet18", "tts_angular"}
"""Inductor takes up to a minute for a model, so the others run only if `--filter` chooses them."""


def _runs_by_default(problem: Problem) -> bool:
    return problem.name in _ONE_OF_EACH_KIND and problem.sizes["mb"] == 1


def _run(session: Session) -> Iterator[report.Table]:
    threads = max(session.thread_counts)
    rows, results, notes = [], [], []
    for problem in session.by_default(problems.chosen(session), _runs_by_default):
        ours = cold.measure("Treadle", problem, threads)
        if ours.seconds is None:
            raise BenchError(f"Treadle on {problem.name}: {ours.excuse}: {ours.detail}")
        if excuse := session.rivals.absent.get(INDUCTOR):
            theirs = report.Outcome(excuse=excuse)
        else:
            theirs = cold.measure(INDUCTOR, problem, threads)
        cells = [theirs.excuse, ""]
        if theirs.seconds is not None:
            theirs = dataclasses.replace(theirs, ratio=theirs.seconds / ours.seconds)
            cells = [f"{theirs.seconds:.1f}", f"{theirs.ratio:.2f}"]
        rows.append([problem.name, problem.shape, f"{ours.seconds:.1f}", *cells])
        notes += report.explain(problem.name, problem.shape, {INDUCTOR: theirs})
        result = {"name": problem.name, "shape": problem.shape, "seconds": ours.seconds}
        results.append({**result, "rivals": {INDUCTOR: dataclasses.asdict(theirs)}})
    if rows:
        title = f"Whole models, the first answer, cold, {report.describe_threads(threads)}"
        yield report.Table(title, _HEADINGS, rows, {"threads": threads, "results": results}, notes)


SUITE = Suite(_run, rivals=[INDUCTOR], needs=[PYTORCH])
