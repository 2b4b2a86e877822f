"""Convolution in f32 on packed weights, against oneDNN in the layouts of its choice."""

from collections.abc import Iterator

from bench import contest
from bench.conv import native_loops, problems
from bench.conv.layer import make_layer
from bench.report import Table
from bench.rivals import ONEDNN
from bench.session import Session, Suite
from treadle._bench.problem import Problem


def prepare(problem: Problem) -> contest.Case:
    layer = make_layer(problem)
    rivals = {ONEDNN: native_loops.forward(layer, onednn=True)}
    return layer.forward_case(native_loops.forward(layer), rivals)


def _run(session: Session) -> Iterator[Table]:
    title = "Convolution, f32, packed, from C++"
    # The user's own problems have one batch size: their own.
    for batch in [1] if session.own_problems else [1, 16]:
        chosen = problems.chosen(session, batch)
        suffix = "" if session.own_problems else f", batch {batch}"
        yield from contest.run(session, title + suffix, chosen, prepare, by_model=True)


SUITE = Suite(_run, rivals=[ONEDNN])
