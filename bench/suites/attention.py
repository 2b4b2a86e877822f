"""Attention, against PyTorch's tiled kernel. oneDNN has no such primitive."""

from collections.abc import Iterator

from bench import contest
from bench.operators import problems
from bench.report import Table
from bench.rivals import PYTORCH
from bench.session import Session, Suite
from treadle._bench.problem import Problem

# `h` heads of size `d` on `t` positions, with `g` heads of keys.
_PROBLEMS = (
    'mb16h12t32d32n"minilm"',
    'mb8h12t128d64n"bert"',
    'mb2h12t197d64n"vit"',
    'mb1h12t512d64causal1n"gpt2"',
    'mb1h8g2t512d128causal1n"llama"',
    'mb1h2t1500d64n"whisper"',
)


def _prepare(problem: Problem) -> contest.Case:
    from bench.operators import native_loops, tasks

    task = tasks.attention(problem, problems.pass_of(problem))
    sizes = problem.sizes
    # Without the scores that a backward pass computes again, or those that `causal` hides.
    products = (4 if task.pass_ == "backward" else 2) / (2 if "causal" in sizes else 1)
    return contest.Case(
        native_loops.on_treadle(task),
        {PYTORCH: tasks.on_pytorch(task)},
        task.expected(),
        flops=2 * products * task.operands["query"].numel() * sizes["t"],
        weight_bytes=0,
    )


def _run(session: Session) -> Iterator[Table]:
    title = "attention, f32, from C++, but PyTorch from Python"
    chosen = problems.chosen(session, "attention", _PROBLEMS)
    return contest.run(session, title, chosen, _prepare, by_model=True)


SUITE = Suite(_run, rivals=[PYTORCH], needs=[PYTORCH])
