"""A problem for each pass, named as in `layer_norm/backward:bert`."""

import dataclasses
from collections.abc import Iterable

from bench.session import Session
from treadle._bench import benchdnn
from treadle._bench.problem import Problem

PASSES = "inference", "forward", "backward"
"""The forward pass saves what the backward one needs, and inference does not."""


def in_passes(problem: Problem, title: str, passes: Iterable[str] = PASSES[1:]) -> list[Problem]:
    return [dataclasses.replace(problem, name=f"{title}/{each}:{problem.name}") for each in passes]


def title_of(problem: Problem) -> str:
    return problem.name.partition("/")[0]


def pass_of(problem: Problem) -> str:
    return problem.name.partition("/")[2].partition(":")[0]


def chosen(session: Session, title: str, lines: Iterable[str]) -> list[Problem]:
    """For an operator that benchdnn has no driver for, so that a user's problem is never one."""
    listed = [] if session.own_problems else benchdnn.parse(lines, title)
    return session.filtered(ordered(each for one in listed for each in in_passes(one, title)))


def ordered(problems: Iterable[Problem]) -> list[Problem]:
    return sorted(problems, key=lambda problem: PASSES.index(pass_of(problem)))
