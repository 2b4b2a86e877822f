"""What a run was asked to do, as each suite sees it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench import native
from bench.report import Table
from bench.rivals import Rivals
from treadle._bench import benchdnn
from treadle._bench.problem import Problem

WORKLOADS = Path(__file__).parent / "workloads"
CACHE = Path(__file__).parent.parent / "build" / "models"
"""What the rivals take minutes to prepare is kept here from run to run."""


@dataclass(frozen=True)
class Session:
    rivals: Rivals
    thread_counts: Sequence[int]
    seconds: float
    """For each contender on each problem."""
    own_problems: Sequence[Problem] = ()
    filters: Sequence[str] = ()

    def problems(self, operator: str, group: str = "") -> list[Problem]:
        return self.filtered(self.unfiltered(operator, group))

    def unfiltered(self, operator: str, group: str = "") -> list[Problem]:
        """The user's own, or else the workload's whose names start with `group`."""
        if self.own_problems:
            return [problem for problem in self.own_problems if problem.operator == operator]
        workload = benchdnn.read_file(WORKLOADS / f"{operator}.txt")
        return [problem for problem in workload if problem.name.startswith(group)]

    def filtered(self, problems: Iterable[Problem]) -> list[Problem]:
        return [
            problem
            for problem in problems
            if any(text in f"{problem.name}/{problem.shape}" for text in self.filters or [""])
        ]

    def by_default(
        self, problems: Iterable[Problem], wanted: Callable[[Problem], bool]
    ) -> list[Problem]:
        """Only the wanted ones, unless the user chose these problems."""
        chosen = self.own_problems or self.filters
        return [problem for problem in problems if chosen or wanted(problem)]

    def each_thread_count(self) -> Iterator[int]:
        for threads in self.thread_counts:
            native.treadle().bench_set_threads(threads)
            yield threads


@dataclass(frozen=True)
class Suite:
    run: Callable[[Session], Iterable[Table]]
    rivals: Sequence[str]
    """It runs if any of them was asked for."""
    needs: Sequence[str] = ()
    """The rivals that Treadle's own side is called through."""
