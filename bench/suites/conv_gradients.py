"""A convolution's input and weight gradients, against oneDNN in the layouts of its choice."""

from collections.abc import Iterator

from bench import contest
from bench.conv import native_loops, problems
from bench.conv.layer import make_layer
from bench.report import Table
from bench.rivals import ONEDNN
from bench.session import Session, Suite
from treadle._bench.problem import Problem


def _prepare(problem: Problem) -> contest.Case:
    layer = make_layer(problem)
    rivals = {ONEDNN: native_loops.gradients(layer, onednn=True)}
    return layer.gradients_case(native_loops.gradients(layer), rivals)


def _run(session: Session) -> Iterator[Table]:
    title = "Convolution, f32, plain weights, both gradients, from C++"
    return contest.run(session, title, problems.chosen(session, batch=16), _prepare, by_model=True)


SUITE = Suite(_run, rivals=[ONEDNN])
