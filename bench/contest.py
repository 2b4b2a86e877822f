"""The path that a suite's problems take: check the answers, time in alternation, tabulate."""

import dataclasses
import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from bench import limits, report
from bench.report import Outcome, Result, Table
from bench.rivals import FASTEST
from bench.session import Session
from treadle._bench import timing
from treadle._bench.contenders import (
    BF16_TOLERANCE,
    Array,
    Contender,
    Entry,
    check,
    error_norm,
    fastest,
    largest_error,
)
from treadle._bench.errors import CannotRunError, WrongAnswerError
from treadle._bench.problem import Problem
from treadle._bench.progress import track

F32_TOLERANCE = 1e-5
WINOGRAD_TOLERANCE = 2e-5
_PEAK_SAMPLES = 16
"""Spread over a table's problems, so that a noisy moment does not lower a peak."""


@dataclass(frozen=True)
class Case:
    ours: Entry
    rivals: Mapping[str, Entry]
    expected: Sequence[Array]
    flops: float
    weight_bytes: int
    in_bf16: bool = False
    """Whether the products may be taken in bf16, which sets the tolerance and the peak."""
    in_int8: bool = False
    """Whether to show errors, and to judge by their norm. It also sets the peak."""
    by_norm: bool = False
    """Whether to judge by the norm of the error in any case."""
    expected_of: Mapping[str, Sequence[Array]] = dataclasses.field(default_factory=dict)
    """For the rivals that are given another input."""
    against_fastest: bool = False
    """Whether to add the ratio to whichever rival is the fastest on this problem."""
    f32_tolerance: float = F32_TOLERANCE
    rival_tolerance: float = 0
    """If it is the larger, rivals are held to it, so that rounding alone does not bar them."""

    @property
    def tolerance(self) -> float:
        return BF16_TOLERANCE if self.in_bf16 else self.f32_tolerance


def run(
    session: Session,
    title: str,
    problems: Sequence[Problem],
    prepare: Callable[[Problem], Case],
    *,
    by_model: bool = False,
) -> Iterator[Table]:
    """A table for each thread count. `by_model` adds a summary of each model's layers."""
    results: dict[int, list[Result]] = {threads: [] for threads in session.thread_counts}
    peaks: dict[int, dict[str, float]] = {threads: {} for threads in session.thread_counts}

    def tables(title: str) -> Iterator[Table]:
        for threads, rows in results.items():
            if rows:
                yield report.tabulate(title, threads, rows, peaks[threads], by_model=by_model)

    try:
        for index, problem in enumerate(track(problems)):
            case = prepare(problem)
            for threads in session.each_thread_count():
                results[threads].append(_measure(session, problem, case, threads))
                if index % math.ceil(len(problems) / _PEAK_SAMPLES) == 0:
                    _raise_peaks(peaks[threads], threads, case)
    except Exception:
        yield from tables(f"Incomplete: {title}")
        raise
    yield from tables(title)


def _measure(session: Session, problem: Problem, case: Case, threads: int) -> Result:
    ours = _fastest(case.ours(threads), case, f"Treadle on {problem.shape}")
    running: dict[str, Contender] = {}
    outcomes: dict[str, Outcome] = {}
    for rival, entry in case.rivals.items():
        library = rival.partition(",")[0]  # A comma sets a library's forms apart.
        if library in session.rivals.absent:
            outcomes[rival] = Outcome(excuse=session.rivals.absent[library])
        elif library in session.rivals:
            try:
                running[rival] = _fastest(entry(threads), case, rival)
                outcomes[rival] = Outcome(
                    detail=running[rival].detail, error=_error(running[rival], case)
                )
            except (CannotRunError, WrongAnswerError) as error:
                outcomes[rival] = Outcome.of_failure(error)

    loops = [contender.loop for contender in (ours, *running.values())]
    our_times, *their_times = timing.alternate(loops, session.seconds)
    for rival, times in zip(running, their_times, strict=True):
        outcomes[rival] = dataclasses.replace(
            outcomes[rival], seconds=statistics.median(times), ratio=timing.ratio(our_times, times)
        )
    if case.against_fastest:
        timed = [outcomes[rival] for rival in running if not rival.startswith("Treadle")]
        outcomes[FASTEST] = min(timed, key=lambda each: each.ratio or 0, default=Outcome())
    return Result(
        name=problem.name,
        shape=problem.shape,
        count=problem.count,
        flops=case.flops,
        seconds=statistics.median(our_times),
        best_seconds=min(our_times),
        weight_bytes=case.weight_bytes,
        read_seconds=limits.read_seconds(case.weight_bytes, threads),
        detail=ours.detail,
        rivals=outcomes,
        error=_error(ours, case),
    )


def _error(contender: Contender, case: Case) -> float | None:
    return error_norm(contender.answers()[0], case.expected[0]) if case.in_int8 else None


def _fastest(ways: Sequence[Contender], case: Case, who: str) -> Contender:
    expected = case.expected_of.get(who, case.expected)
    tolerance = max(case.tolerance, case.rival_tolerance) if who in case.rivals else case.tolerance
    measure = error_norm if case.in_int8 or case.by_norm else largest_error
    for way in ways:
        check(way, expected, tolerance, who, measure)
    return fastest(ways)


def _raise_peaks(peaks: dict[str, float], threads: int, case: Case) -> None:
    for name in ["FMA", *["bf16"] * case.in_bf16, *["int8"] * case.in_int8]:
        if flops := limits.peak_flops(threads, name):
            peaks[name] = max(flops, peaks.get(name, 0))
