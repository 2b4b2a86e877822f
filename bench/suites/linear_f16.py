"""Linear in f16 on packed weights, against Treadle's own f32."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from bench import contest
from bench.linear import array_calls
from bench.linear.layer import Layer, make_layer
from bench.report import Table
from bench.rivals import TREADLE_F32
from bench.session import Session, Suite
from treadle._bench.contenders import F16_TOLERANCE
from treadle._bench.problem import Problem


def _prepare(problem: Problem) -> contest.Case:
    layer = make_layer(problem)
    for tensor in (layer.input, layer.weight):
        tensor[...] = tensor.astype(np.float16)
    halves = Layer(layer.input.astype(np.float16), layer.weight.astype(np.float16), layer.bias)
    rivals = {TREADLE_F32: array_calls.treadle_ops(layer)}
    case = halves.forward_case(array_calls.treadle_ops(halves), rivals)
    return dataclasses.replace(case, f32_tolerance=F16_TOLERANCE)


def _run(session: Session) -> Iterator[Table]:
    title = "Linear, f16, packed, from Python"
    return contest.run(session, title, session.problems("linear"), _prepare)


SUITE = Suite(_run, rivals=[TREADLE_F32])
