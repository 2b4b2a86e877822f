"""The convolutions that a suite runs."""

import dataclasses

from bench.session import Session
from treadle._bench.problem import Problem


def chosen(session: Session, batch: int) -> list[Problem]:
    """The workload at that batch size. The user's own problems keep theirs."""
    problems = session.unfiltered("conv")
    if not session.own_problems:
        problems = [
            dataclasses.replace(each, sizes={**each.sizes, "mb": batch}) for each in problems
        ]
    return session.filtered(problems)
