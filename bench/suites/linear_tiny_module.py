"""The cost of a call: a tiny frozen `treadle.nn.Linear` against `nn.Linear`."""

from collections.abc import Iterator

from bench import contest
from bench.linear import modules
from bench.linear.layer import make_layer
from bench.report import Table
from bench.rivals import PYTORCH
from bench.session import Session, Suite
from treadle._bench.problem import Problem


def _prepare(problem: Problem) -> contest.Case:
    layer = make_layer(problem)
    return layer.forward_case(
        modules.inference(layer, optimized=True),
        {PYTORCH: modules.inference(layer, optimized=False)},
    )


def _run(session: Session) -> Iterator[Table]:
    title = "nn.Linear, f32, frozen"
    return contest.run(session, title, session.problems("linear", "few:tiny"), _prepare)


SUITE = Suite(_run, rivals=[PYTORCH], needs=[PYTORCH])
