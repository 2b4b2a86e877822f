"""A frozen `treadle.nn` convolution, against PyTorch, and against NNPACK on 3x3 layers."""

import functools
from collections.abc import Iterator

from bench import contest
from bench.conv import modules, problems
from bench.conv.layer import make_layer
from bench.report import Table
from bench.rivals import PYTORCH
from bench.session import Session, Suite
from treadle._bench.problem import Problem


def _prepare(most_threads: int, problem: Problem) -> contest.Case:
    layer = make_layer(problem)
    rivals = {
        PYTORCH: modules.frozen(layer, optimized=False),
        "NNPACK": modules.nnpack(layer, most_threads),
    }
    return layer.forward_case(modules.frozen(layer, optimized=True), rivals)


def _run(session: Session) -> Iterator[Table]:
    title = "nn.Conv1d, 2d and 3d, f32, frozen, each in its faster memory format"
    prepare = functools.partial(_prepare, max(session.thread_counts))
    return contest.run(session, title, problems.chosen(session, batch=1), prepare, by_model=True)


SUITE = Suite(_run, rivals=[PYTORCH], needs=[PYTORCH])
