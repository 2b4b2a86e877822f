"""What can go wrong in a benchmark."""

import contextlib
from collections.abc import Iterator


class BenchError(Exception):
    """It ends the run, with its message and no traceback."""


class WorkloadError(BenchError):
    """A problem that cannot be read, or is past a limit."""

    def __init__(self, place: str, reason: str) -> None:
        super().__init__(f"{place}: {reason}")
        self.place, self.reason = place, reason


class UnsupportedError(WorkloadError):
    """A problem that benchdnn takes, but that cannot be timed here. The others still can."""


class CannotRunError(BenchError):
    """A library has no implementation of this problem on this CPU."""


class WrongAnswerError(BenchError):
    """A contender's answer is too far from the reference for its time to count."""


@contextlib.contextmanager
def refusing() -> Iterator[None]:
    """Whatever a rival raises while it prepares a model is its reason not to run it."""
    try:
        yield
    except Exception as error:
        raise CannotRunError(" ".join(f"{type(error).__name__}: {error}".split())[:300]) from error
