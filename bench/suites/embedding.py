"""Embedding lookup and its dense gradient, against PyTorch. oneDNN has no such primitive."""

from collections.abc import Iterator

from bench import contest
from bench.operators import problems
from bench.report import Table
from bench.rivals import PYTORCH
from bench.session import Session, Suite
from treadle._bench.problem import Problem

# `t` lookups for each sequence, in `v` rows of size `d`.
_PROBLEMS = (
    'mb16t32v30522d384n"minilm"',
    'mb8t128v30522d768n"bert"',
    'mb8t128v512d768n"bert_positions"',
    'mb8t128v2d768n"bert_segments"',
    'mb256t26v100000d64n"recommender"',
)


def _prepare(problem: Problem) -> contest.Case:
    from bench.operators import native_loops, tasks

    task = tasks.embedding(problem, problems.pass_of(problem))
    ours, rivals = native_loops.on_treadle(task), {PYTORCH: tasks.on_pytorch(task)}
    return contest.Case(ours, rivals, task.expected(), flops=0, weight_bytes=0)


def _run(session: Session) -> Iterator[Table]:
    title = "embedding, f32, from C++, but PyTorch from Python"
    chosen = problems.chosen(session, "embedding", _PROBLEMS)
    return contest.run(session, title, chosen, _prepare, by_model=True)


SUITE = Suite(_run, rivals=[PYTORCH], needs=[PYTORCH])
