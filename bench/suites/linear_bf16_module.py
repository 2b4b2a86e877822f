"""A frozen `treadle.nn.Linear` in bf16, against `nn.Linear` in bf16."""

from collections.abc import Iterator

from bench import contest
from bench.linear import modules
from bench.linear.layer import make_layer
from bench.report import Table
from bench.rivals import PYTORCH
from bench.session import Session, Suite
from treadle._bench.problem import Problem


def _prepare(problem: Problem) -> contest.Case:
    layer = make_layer(problem, exact_in_bf16=True)
    return layer.forward_case(
        modules.inference(layer, optimized=True, bf16=True),
        {PYTORCH: modules.inference(layer, optimized=False, bf16=True)},
        in_bf16=True,
    )


def _run(session: Session) -> Iterator[Table]:
    title = "nn.Linear, bf16, frozen"
    return contest.run(session, title, session.problems("linear"), _prepare)


SUITE = Suite(_run, rivals=[PYTORCH], needs=[PYTORCH])
