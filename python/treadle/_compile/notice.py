"""Tells whoever waits at a terminal that the wait is for compiling."""

import contextlib
import sys
import time
import weakref
from collections.abc import Callable
from typing import Any

from treadle._compile import internals

_PATIENCE_SECONDS = 2.0
# Traces that follow each other this closely, as around a graph break, are one wait.
_PAUSE_SECONDS = 1.0
_CHECK_SECONDS = 0.05


class Notice:
    """A trace calls `tick` as it goes, and Dynamo traces on one thread at a time.

    A timer would need a thread, which counts as a possible writer and expires packed weights.
    """

    def __init__(self, applies: Callable[[], bool]) -> None:
        self._applies = applies
        self._tracer: Callable[[], Any] = lambda: None
        self._start = self._latest = self._checked = -_PAUSE_SECONDS
        self._is_given = False

    def tick(self) -> None:
        if (now := time.monotonic()) - self._checked < _CHECK_SECONDS:
            return
        self._checked = now
        if (tracer := internals.root_tracer()) is None or not self._applies():
            return
        if tracer is not self._tracer() and now - self._latest > _PAUSE_SECONDS:
            self._start, self._is_given = now, False
        self._tracer, self._latest = weakref.ref(tracer), now
        if now - self._start >= _PATIENCE_SECONDS and not self._is_given:
            self._is_given = True
            _say(f"treadle: compiling {internals.name_of_traced(tracer)}; later calls reuse it")


def _say(message: str) -> None:
    with contextlib.suppress(AttributeError, OSError, ValueError):  # It may be None, or closed.
        if sys.stderr.isatty():
            print(message, file=sys.stderr, flush=True)
