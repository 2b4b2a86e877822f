"""Linear in bf16 on packed weights, against Treadle's own f32 and oneDNN's bf16."""

from collections.abc import Iterator

from bench import contest
from bench.linear import native_loops
from bench.linear.layer import make_layer
from bench.report import Table
from bench.rivals import ONEDNN, TREADLE_F32
from bench.session import Session, Suite
from treadle._bench.problem import Problem


def _prepare(problem: Problem) -> contest.Case:
    layer = make_layer(problem, exact_in_bf16=True)
    rivals = {
        TREADLE_F32: native_loops.treadle(layer, "f32"),
        ONEDNN: native_loops.onednn(layer, "bf16"),
    }
    return layer.forward_case(native_loops.treadle(layer, "bf16"), rivals, in_bf16=True)


def _run(session: Session) -> Iterator[Table]:
    title = "Linear, bf16, packed, from C++"
    return contest.run(session, title, session.problems("linear"), _prepare)


SUITE = Suite(_run, rivals=[TREADLE_F32, ONEDNN])
