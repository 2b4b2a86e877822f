"""LSTM and GRU on plain weights, forward and all gradients, against PyTorch eager."""

import functools
from collections.abc import Iterator

from bench import arrays, contest
from bench.report import Table
from bench.rivals import PYTORCH
from bench.rnn import modules, problems
from bench.rnn.network import make_network
from bench.session import Session, Suite
from treadle._bench import rnn_sizes, torch_calls
from treadle._bench.problem import Problem


def _prepare(problem: Problem) -> contest.Case:
    network = make_network(rnn_sizes.sizes(problem))
    make = functools.partial(modules.call, network)
    output_gradient = arrays.random(network.sizes.output_shape, seed=0)
    enter = functools.partial(torch_calls.training, make, output_gradient)
    return contest.Case(
        ours=enter(optimized=True),
        rivals={PYTORCH: modules.pytorch_ways(network, enter(optimized=False))},
        expected=torch_calls.training_in_f64(make(), output_gradient),
        flops=3 * network.flops,
        weight_bytes=4 * network.weight_count,
    )


def _run(session: Session) -> Iterator[Table]:
    for name, gru in ("LSTM", False), ("GRU", True):
        title = f"nn.{name}, f32, plain weights, forward and backward"
        chosen = [each for each in problems.chosen(session) if rnn_sizes.sizes(each).gru == gru]
        yield from contest.run(session, title, chosen, _prepare)


SUITE = Suite(_run, rivals=[PYTORCH], needs=[PYTORCH])
