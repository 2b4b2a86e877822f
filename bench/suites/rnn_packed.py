"""LSTM and GRU in f32 on packed weights, against oneDNN."""

from collections.abc import Iterator

from bench import contest
from bench.report import Table
from bench.rivals import ONEDNN
from bench.rnn import native_loops, problems, reference
from bench.rnn.network import make_network
from bench.session import Session, Suite
from treadle._bench import rnn_sizes
from treadle._bench.problem import Problem


def prepare(problem: Problem) -> contest.Case:
    network = make_network(rnn_sizes.sizes(problem))
    rivals = {ONEDNN: native_loops.onednn(network)}
    return reference.forward_case(network, native_loops.treadle(network), rivals)


def _run(session: Session) -> Iterator[Table]:
    title = "LSTM and GRU, f32, packed, from C++"
    return contest.run(session, title, problems.chosen(session), prepare)


SUITE = Suite(_run, rivals=[ONEDNN])
