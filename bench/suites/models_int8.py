"""Whole models in int8, on real inputs, against the fastest int8 of every rival."""

import functools
from collections.abc import Iterator

from bench import chart, contest, int8
from bench.models import problems
from bench.report import Table
from bench.rivals import ONNX_RUNTIME, OPENVINO, PYTORCH, TREADLE_F32
from bench.session import Session, Suite
from treadle._bench.problem import Problem

_TOLERANCE = 0.1


def _prepare(problem: Problem) -> contest.Case:
    from bench.models import in_int8, in_pytorch, zoo

    workload = zoo.load(problem, with_real_inputs=True)
    on_treadle = functools.partial(in_pytorch.on_treadle, freeze=True)
    rivals: dict[str, zoo.Library] = {
        # A reset would make the int8 model compile again, inside its first timed round.
        TREADLE_F32: functools.partial(on_treadle, resets=False),
        PYTORCH: in_int8.pytorch,
        f"{ONNX_RUNTIME}, dynamic": in_int8.onnx_runtime_dynamic,
        f"{ONNX_RUNTIME}, static": in_int8.onnx_runtime_static,
        OPENVINO: in_int8.openvino,
    }
    case = workload.case(functools.partial(on_treadle, quantize="int8"), rivals)
    return int8.judged(case, _TOLERANCE)


def _run(session: Session) -> Iterator[Table]:
    return contest.run(
        problems.with_more_time(session), chart.TITLE, problems.chosen(session), _prepare
    )


SUITE = Suite(_run, rivals=[PYTORCH, ONNX_RUNTIME, OPENVINO], needs=[PYTORCH])
