"""Linear on plain weights, forward and all three gradients, against PyTorch eager."""

from collections.abc import Iterator

from bench import arrays, contest
from bench.linear import modules
from bench.linear.layer import make_layer
from bench.report import Table
from bench.rivals import PYTORCH
from bench.session import Session, Suite
from treadle._bench.problem import Problem


def _prepare(problem: Problem) -> contest.Case:
    layer = make_layer(problem)
    output_gradient = arrays.random(layer.output_shape, seed=3)
    return contest.Case(
        ours=modules.training(layer, output_gradient, optimized=True),
        rivals={PYTORCH: modules.training(layer, output_gradient, optimized=False)},
        expected=[layer.output(), *layer.gradients(output_gradient)],
        flops=3 * layer.flops,
        weight_bytes=layer.weight.nbytes,
    )


def _run(session: Session) -> Iterator[Table]:
    title = "nn.Linear, f32, plain weights, forward and backward"
    return contest.run(session, title, session.problems("linear", "many"), _prepare)


SUITE = Suite(_run, rivals=[PYTORCH], needs=[PYTORCH])
