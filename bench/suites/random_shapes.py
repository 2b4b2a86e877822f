"""Each operator on seeded random shapes, in f32 against oneDNN, to find cliffs."""

import dataclasses
from collections.abc import Iterator

from bench import contest, random_shapes
from bench.report import Table
from bench.rivals import ONEDNN
from bench.session import Session, Suite
from bench.suites import conv_packed, linear_packed, matmul, rnn_packed

_SUITES = {"linear": linear_packed, "matmul": matmul, "rnn": rnn_packed, "conv": conv_packed}


def _run(session: Session) -> Iterator[Table]:
    if session.own_problems:
        return
    # A cliff shows in few rounds, and there are 800 shapes.
    session = dataclasses.replace(
        session, rivals=session.rivals.only(ONEDNN), seconds=session.seconds / 2
    )
    for operator, suite in _SUITES.items():
        problems = session.filtered(random_shapes.problems(operator))
        yield from contest.run(session, f"Random shapes, {operator}", problems, suite.prepare)


SUITE = Suite(_run, rivals=[ONEDNN])
