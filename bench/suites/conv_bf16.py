"""Convolution in bf16 on packed weights, against Treadle's own f32."""

from collections.abc import Iterator

from bench import contest
from bench.conv import native_loops, problems
from bench.conv.layer import make_layer
from bench.report import Table
from bench.rivals import TREADLE_F32
from bench.session import Session, Suite
from treadle._bench.problem import Problem


def _prepare(problem: Problem) -> contest.Case:
    layer = make_layer(problem, exact_in_bf16=True)
    ours, theirs = native_loops.forward(layer, "bf16"), native_loops.forward(layer)
    return layer.forward_case(ours, {TREADLE_F32: theirs}, in_bf16=True)


def _run(session: Session) -> Iterator[Table]:
    title = "Convolution, bf16, packed, from C++"
    return contest.run(session, title, problems.chosen(session, batch=1), _prepare, by_model=True)


SUITE = Suite(_run, rivals=[TREADLE_F32])
