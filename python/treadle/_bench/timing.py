"""Times contenders in short alternating blocks, so that a noisy machine slows them all alike."""

import contextlib
import math
import statistics
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, cast

_BLOCK_SECONDS = 0.006
_LONG_CALL_SECONDS = 0.03
_FEWEST_ROUNDS = 5
_SLOW_CALL_SECONDS = 0.1
_SLOW_CALL_ROUNDS = 3
_LONGEST_WAIT_SECONDS = 1.0

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Loop:
    run: Callable[[int], object]
    """Makes that many calls."""
    pool: str = "openmp"
    """Whose threads it runs on."""
    times_itself: bool = False
    """Whether `run` makes one call and returns its seconds, so as to leave out its preparations."""


def timed(call: Callable[[], _Result]) -> tuple[_Result, float]:
    """The result of one call, and its seconds."""
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def python_loop(call: Callable[[], object], pool: str = "openmp") -> Loop:
    def run(calls: int) -> None:
        for _ in range(calls):
            call()

    return Loop(run, pool)


def alternate(
    loops: Sequence[Loop], seconds: float, fewest_rounds: int = _FEWEST_ROUNDS
) -> list[list[float]]:
    """Each loop's seconds per call in each round. Rounds go on for `seconds` per loop."""
    pool = None
    times: list[list[float]] = [[] for _ in loops]
    order = list(range(len(loops)))
    spent = 0.0
    while len(times[0]) < fewest_rounds or spent < seconds * len(loops):
        for index in order:
            loop = loops[index]
            if loop.pool != pool:
                _wait_for_idle_threads()
                pool = loop.pool
            start = time.perf_counter()
            times[index].append(_time_block(loop, times[index][-1] if times[index] else None))
            spent += time.perf_counter() - start
        order.reverse()
        if max(each[-1] for each in times) > _SLOW_CALL_SECONDS:
            fewest_rounds = min(fewest_rounds, _SLOW_CALL_ROUNDS)
    return times


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """Their time over ours: the median of the rounds' own ratios."""
    return statistics.median(their / our for our, their in zip(ours, theirs, strict=True))


def _time_block(loop: Loop, last: float | None) -> float:
    """Seconds per call. A long call needs no warm-up: waking and refilling are lost in it."""
    guess = last or _estimate(loop)
    if guess >= _LONG_CALL_SECONDS:
        return _time(loop, 1) if last else guess
    calls = 1 if loop.times_itself else math.ceil(_BLOCK_SECONDS / guess)
    # The warm-up wakes the threads and refills the caches that the last block took.
    loop.run(math.ceil(calls / 2))
    return _time(loop, calls) / calls


def _time(loop: Loop, calls: int) -> float:
    result, seconds = timed(lambda: loop.run(calls))
    return cast(float, result) if loop.times_itself else seconds


def _estimate(loop: Loop) -> float:
    calls = 1
    while (seconds := _time(loop, calls)) < _BLOCK_SECONDS / 8 and not loop.times_itself:
        calls *= 4
    return seconds / calls


def _wait_for_idle_threads() -> None:
    """A pool's workers spin for a while after their last task, on cores that the next needs."""
    deadline = time.perf_counter() + _LONGEST_WAIT_SECONDS
    while _another_thread_runs() and time.perf_counter() < deadline:
        time.sleep(0.001)


def _another_thread_runs() -> bool:
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # The thread has ended.
            state = (task / "stat").read_text().rpartition(")")[2].split()[0]
            if state == "R" and int(task.name) != threading.get_native_id():
                return True
    return False
