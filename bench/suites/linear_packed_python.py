"""Linear in f32 on packed weights, against ONNX Runtime and PyTorch."""

from collections.abc import Iterator

from bench import contest
from bench.linear import array_calls
from bench.linear.layer import make_layer
from bench.report import Table
from bench.rivals import ONNX_RUNTIME, PYTORCH
from bench.session import Session, Suite
from treadle._bench.problem import Problem


def _prepare(problem: Problem) -> contest.Case:
    layer = make_layer(problem)
    rivals = {ONNX_RUNTIME: array_calls.onnx_runtime(layer), PYTORCH: array_calls.pytorch(layer)}
    return layer.forward_case(array_calls.treadle_ops(layer), rivals)


def _run(session: Session) -> Iterator[Table]:
    title = "Linear, f32, packed, from Python"
    return contest.run(session, title, session.problems("linear"), _prepare)


SUITE = Suite(_run, rivals=[ONNX_RUNTIME, PYTORCH])
