"""Keeps Python's collector from walking all that is imported, over and over, during a trace."""

import contextlib
import gc
import os
from collections.abc import Iterator

_pauses: set[object] = set()  # One for each block that turned the collector off.


def _resume_in_child() -> None:
    if _pauses:
        _pauses.clear()
        gc.enable()


os.register_at_fork(after_in_child=_resume_in_child)


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    if not gc.isenabled():
        yield
        return
    pause = object()
    try:
        _pauses.add(pause)
        gc.disable()
        yield
    finally:
        gc.enable()
        _pauses.discard(pause)


def collections() -> int:
    """How many there have been."""
    return sum(generation["collections"] for generation in gc.get_stats())


def collect_since(earlier_collections: int) -> None:
    """Frees the cycles made since then. If no collection came between, they are all young."""
    gc.collect(0 if collections() == earlier_collections else 2)
