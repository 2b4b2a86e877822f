"""Linear on f32 tensors that may be multiplied in bf16, against oneDNN's bf16 fpmath mode."""

from collections.abc import Iterator

from bench import contest, native
from bench.linear import native_loops
from bench.linear.layer import make_layer
from bench.report import Table
from bench.rivals import ONEDNN, TREADLE_F32
from bench.session import Session, Suite
from treadle._bench.problem import Problem


def _prepare(problem: Problem) -> contest.Case:
    layer = make_layer(problem)
    rivals = {
        TREADLE_F32: native_loops.treadle(layer, "f32"),
        ONEDNN: native_loops.onednn(layer, "fast-math"),
    }
    return layer.forward_case(native_loops.treadle(layer, "fast-math"), rivals, in_bf16=True)


def _run(session: Session) -> Iterator[Table]:
    if not native.isa().endswith("bf16"):
        print(f"\nlinear-fast-math: left out (without bf16 instructions, {native.isa()} runs f32)")
        return iter(())
    title = "Linear, fast-math, packed, from C++"
    return contest.run(session, title, session.problems("linear"), _prepare)


SUITE = Suite(_run, rivals=[TREADLE_F32, ONEDNN])
