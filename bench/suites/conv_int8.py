"""Convolution with `quantize`, from f32 to f32, against f32 and layers that are given u8."""

from collections.abc import Iterator

from bench import contest, int8
from bench.conv import native_loops, problems
from bench.conv.layer import make_layer
from bench.report import Table
from bench.rivals import ONEDNN, TREADLE_F32, TREADLE_U8
from bench.session import Session, Suite
from treadle._bench.problem import Problem


def _prepare(problem: Problem) -> contest.Case:
    layer = make_layer(problem)
    int8.make_exact(layer.input, layer.weight)
    rivals = {
        TREADLE_F32: native_loops.forward(layer),
        TREADLE_U8: native_loops.forward(layer, "integers"),
        ONEDNN: native_loops.forward(layer, "integers", onednn=True),
    }
    return int8.judged(layer.forward_case(native_loops.forward(layer, "int8"), rivals))


def _run(session: Session) -> Iterator[Table]:
    title = "Convolution, int8, packed, from C++"
    return contest.run(session, title, problems.chosen(session, batch=1), _prepare, by_model=True)


SUITE = Suite(_run, rivals=[TREADLE_F32, ONEDNN])
