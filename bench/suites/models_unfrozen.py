"""Whole models, compiled but not frozen, against eager PyTorch.

By default at batch 1, where packing the weights on each call weighs most.
"""

import functools
from collections.abc import Iterator

from bench import contest
from bench.models import problems
from bench.report import Table
from bench.rivals import PYTORCH
from bench.session import Session, Suite
from treadle._bench.problem import Problem


def _prepare(problem: Problem) -> contest.Case:
    from bench.models import in_pytorch, zoo

    ours = functools.partial(in_pytorch.on_treadle, freeze=False)
    return zoo.load(problem).case(ours, {PYTORCH: in_pytorch.eager})


def _run(session: Session) -> Iterator[Table]:
    title = "Whole models, f32, compiled, unfrozen"
    chosen = session.by_default(problems.chosen(session), lambda each: each.sizes["mb"] == 1)
    return contest.run(problems.with_more_time(session), title, chosen, _prepare)


SUITE = Suite(_run, rivals=[PYTORCH], needs=[PYTORCH])
