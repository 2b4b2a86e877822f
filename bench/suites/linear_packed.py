"""Linear in f32 on packed weights, against oneDNN."""

from collections.abc import Iterator

from bench import contest
from bench.linear import native_loops
from bench.linear.layer import make_layer
from bench.report import Table
from bench.rivals import ONEDNN
from bench.session import Session, Suite
from treadle._bench.problem import Problem


def prepare(problem: Problem) -> contest.Case:
    layer = make_layer(problem)
    return layer.forward_case(
        native_loops.treadle(layer, "f32"), {ONEDNN: native_loops.onednn(layer, "f32")}
    )


def _run(session: Session) -> Iterator[Table]:
    title = "Linear, f32, packed, from C++"
    return contest.run(session, title, session.problems("linear"), prepare)


SUITE = Suite(_run, rivals=[ONEDNN])
