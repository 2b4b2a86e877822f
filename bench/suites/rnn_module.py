"""A frozen `treadle.nn.LSTM` and `GRU`, against the faster of PyTorch and ONNX Runtime."""

import dataclasses
import functools
from collections.abc import Iterator

from bench import contest
from bench.report import Table
from bench.rivals import ONNX_RUNTIME, PYTORCH
from bench.rnn import modules, onnx_graph, problems, reference
from bench.rnn.network import make_network
from bench.session import Session, Suite
from treadle._bench import rnn_sizes, torch_calls
from treadle._bench.problem import Problem


def _prepare(problem: Problem) -> contest.Case:
    network = make_network(rnn_sizes.sizes(problem))
    enter = functools.partial(torch_calls.inference, lambda: modules.call(network))
    rivals = {
        PYTORCH: modules.pytorch_ways(network, enter(optimized=False)),
        ONNX_RUNTIME: onnx_graph.onnx_runtime(network),
    }
    case = reference.forward_case(network, enter(optimized=True), rivals)
    return dataclasses.replace(case, against_fastest=True)


def _run(session: Session) -> Iterator[Table]:
    title = "nn.LSTM and nn.GRU, f32, frozen"
    return contest.run(session, title, problems.chosen(session), _prepare)


SUITE = Suite(_run, rivals=[PYTORCH, ONNX_RUNTIME], needs=[PYTORCH])
