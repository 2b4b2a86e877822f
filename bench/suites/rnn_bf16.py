"""LSTM and GRU in bf16 on packed weights, against Treadle's own f32."""

from collections.abc import Iterator

from bench import contest
from bench.report import Table
from bench.rivals import TREADLE_F32
from bench.rnn import native_loops, problems, reference
from bench.rnn.network import make_network
from bench.session import Session, Suite
from treadle._bench import rnn_sizes
from treadle._bench.problem import Problem


def _prepare(problem: Problem) -> contest.Case:
    network = make_network(rnn_sizes.sizes(problem), exact_in_bf16=True)
    ours, theirs = native_loops.treadle(network, bf16=True), native_loops.treadle(network)
    return reference.forward_case(network, ours, {TREADLE_F32: theirs}, in_bf16=True)


def _run(session: Session) -> Iterator[Table]:
    title = "LSTM and GRU, bf16, packed, from C++"
    return contest.run(session, title, problems.chosen(session), _prepare)


SUITE = Suite(_run, rivals=[TREADLE_F32])
