"""One call at ten times the length, against ten calls at the length itself.

At a ratio of 1, time is linear in length. A batch would take seconds a call, so it runs only if
`--filter` chooses it.
"""

import dataclasses
from collections.abc import Iterator

from bench import contest
from bench.report import Table
from bench.rnn import native_loops, problems, reference
from bench.rnn.network import make_network
from bench.session import Session, Suite
from treadle._bench import rnn_sizes
from treadle._bench.contenders import Contender, Entry
from treadle._bench.problem import Problem
from treadle._bench.timing import Loop

_FACTOR = 10
_RIVAL = f"{_FACTOR} short calls"


def _repeated(entry: Entry) -> Entry:
    def enter(threads: int) -> list[Contender]:
        [once] = entry(threads)
        return [Contender(Loop(lambda calls: once.loop.run(_FACTOR * calls)), once.answers)]

    return enter


def _prepare(problem: Problem) -> contest.Case:
    sizes = rnn_sizes.sizes(problem)
    short = make_network(sizes)
    long = make_network(dataclasses.replace(sizes, steps=_FACTOR * sizes.steps))
    rivals = {_RIVAL: _repeated(native_loops.treadle(short))}
    case = reference.forward_case(long, native_loops.treadle(long), rivals)
    return dataclasses.replace(case, expected_of={_RIVAL: reference.answers(short)})


def _run(session: Session) -> Iterator[Table]:
    title = f"LSTM and GRU, {_FACTOR} times the steps, f32, packed, from C++"
    chosen = session.by_default(problems.chosen(session), lambda each: each.sizes["mb"] == 1)
    return contest.run(session, title, chosen, _prepare)


SUITE = Suite(_run, rivals=[_RIVAL])
