"""Whole models, frozen and compiled, against every rival that runs a whole model."""

import functools
from collections.abc import Iterator

from bench import contest
from bench.models import problems
from bench.report import Table
from bench.rivals import INDUCTOR, ONNX_RUNTIME, OPENVINO, PYTORCH, TREADLE_BACKEND
from bench.session import Session, Suite
from treadle._bench.problem import Problem

_PROBLEMS = [*problems.ALL, *problems.parse('mb1t50n"distilbert"')]


def _prepare(problem: Problem) -> contest.Case:
    from bench.models import in_pytorch, in_runtimes, zoo

    workload = zoo.load(problem)
    rivals = {
        TREADLE_BACKEND: in_pytorch.as_backend,
        PYTORCH: in_pytorch.eager,
        INDUCTOR: in_pytorch.inductor,
        ONNX_RUNTIME: in_runtimes.onnx_runtime,
        OPENVINO: in_runtimes.openvino,
    }
    return workload.case(functools.partial(in_pytorch.on_treadle, freeze=True), rivals)


def _run(session: Session) -> Iterator[Table]:
    title = "Whole models, f32, compiled, frozen"
    chosen = problems.chosen(session, _PROBLEMS)
    return contest.run(problems.with_more_time(session), title, chosen, _prepare)


SUITE = Suite(_run, rivals=[PYTORCH, INDUCTOR, ONNX_RUNTIME, OPENVINO], needs=[PYTORCH])
