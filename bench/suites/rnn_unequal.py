"""A padded batch of unequal lengths, against a full batch with as many real steps.

At a ratio of 1, the batch costs what its real steps cost.
"""

import dataclasses
from collections.abc import Iterator

from bench import contest
from bench.report import Table
from bench.rnn import native_loops, problems, reference
from bench.rnn.network import make_network, make_unequal_network
from bench.session import Session, Suite
from treadle._bench import rnn_sizes
from treadle._bench.problem import Problem

_RIVAL = "Full batch"


def _prepare(problem: Problem) -> contest.Case:
    sizes = rnn_sizes.sizes(problem)
    unequal, full = make_unequal_network(sizes), make_network(sizes)
    rivals = {_RIVAL: native_loops.treadle(full)}
    case = reference.forward_case(unequal, native_loops.treadle(unequal), rivals)
    return dataclasses.replace(case, expected_of={_RIVAL: reference.answers(full)})


def _can_be_unequal(problem: Problem) -> bool:
    sizes = rnn_sizes.sizes(problem)
    return sizes.batch > 1 and sizes.steps > 1


def _run(session: Session) -> Iterator[Table]:
    title = "LSTM and GRU, lengths from t/2 to 3t/2, f32, packed, from C++"
    batches = list(filter(_can_be_unequal, problems.chosen(session)))
    return contest.run(session, title, batches, _prepare)


SUITE = Suite(_run, rivals=[_RIVAL])
