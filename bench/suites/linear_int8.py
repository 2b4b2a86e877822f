"""Linear with `quantize`, from f32 to f32, against f32 and against layers that are given u8."""

from collections.abc import Iterator

from bench import contest, int8
from bench.linear import native_loops
from bench.linear.layer import make_layer
from bench.report import Table
from bench.rivals import ONEDNN, TREADLE_F32, TREADLE_U8
from bench.session import Session, Suite
from treadle._bench.problem import Problem


def _prepare(problem: Problem) -> contest.Case:
    layer = make_layer(problem)
    int8.make_exact(layer.input, layer.weight)
    rivals = {
        TREADLE_F32: native_loops.treadle(layer, "f32"),
        TREADLE_U8: native_loops.treadle(layer, "integers"),
        ONEDNN: native_loops.onednn(layer, "integers"),
    }
    return int8.judged(layer.forward_case(native_loops.treadle(layer, "int8"), rivals))


def _run(session: Session) -> Iterator[Table]:
    title = "Linear, int8, packed, from C++"
    return contest.run(session, title, session.problems("linear"), _prepare)


SUITE = Suite(_run, rivals=[TREADLE_F32, ONEDNN])
