"""The ways in which a library can run a layer: checking them, and finding the fastest."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treadle._bench import timing
from treadle._bench.errors import CannotRunError, WrongAnswerError

Array = NDArray[Any]

BF16_TOLERANCE = 1e-2
F16_TOLERANCE = 2e-3


@dataclass(frozen=True)
class Contender:
    loop: timing.Loop
    answers: Callable[[], Sequence[Array]]
    """What the last call computed."""
    detail: str = ""
    reruns: bool = False
    """Whether `answers` makes that call itself."""


Entry = Callable[[int], Sequence[Contender]]
"""Sets a library up for a thread count, in each way that may be its fastest."""


def possible(ways: Iterable[Callable[[], Contender]]) -> list[Contender]:
    """Sets up each of a library's ways that it does not refuse. There must be one."""
    contenders, refusals = [], []
    for way in ways:
        try:
            contenders.append(way())
        except CannotRunError as refusal:
            refusals.append(refusal)
    if not contenders:
        raise refusals[0]
    return contenders


def largest_error(answer: Array, reference: Array) -> float:
    """Over the largest magnitude of the reference."""
    return float(np.abs(answer - reference).max() / (np.abs(reference).max() or 1))


def error_norm(answer: Array, reference: Array) -> float:
    """Over the norm of the reference."""
    exact = reference.astype(np.float64)
    return float(np.linalg.norm(answer - exact) / (np.linalg.norm(exact) or 1))


def check(
    contender: Contender,
    expected: Sequence[Array],
    tolerance: float,
    who: str,
    measure: Callable[[Array, Array], float] = largest_error,
) -> None:
    if not contender.reruns:
        contender.loop.run(1)
    for answer, reference in zip(contender.answers(), expected, strict=True):
        error = measure(answer, reference)
        if not error <= tolerance:
            raise WrongAnswerError(f"{who} is off by {error:.1e}; {tolerance:.0e} is allowed")


def fastest(ways: Sequence[Contender]) -> Contender:
    """Chosen in rounds of their own, so that a lucky round does not also count in the ratio."""
    if len(ways) == 1:
        return ways[0]
    times = timing.alternate([way.loop for way in ways], seconds=0, fewest_rounds=3)
    return min(zip(ways, times, strict=True), key=lambda pair: min(pair[1]))[0]
