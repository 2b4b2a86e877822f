"""Why each graph was made, for `report` and for PyTorch's log of recompiles."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from treadle._compile import internals, observe

FIRST_CALL = "the first call"


_expected: ContextVar[list[str] | None] = ContextVar("expected", default=None)


@contextlib.contextmanager
def compiling(model: object, reason: str) -> Iterator[None]:
    """`reason` is that of the block's first graph."""
    if reason != FIRST_CALL:
        log(model, f"is compiled again: {reason}")
    token = _expected.set([reason])
    try:
        yield
    finally:
        _expected.reset(token)


def log(model: object, message: str) -> None:
    internals.recompiles_log.debug("Treadle: %s %s", type(model).__name__, message)


def note_graph() -> None:
    """For the graph that has just been compiled."""
    expected = _expected.get()
    reason = expected.pop() if expected else None
    if (made := observe.graphs.get()) is not None and (
        tracer := internals.root_tracer()
    ) is not None:
        reason = reason or internals.why_traced_again(tracer) or "it follows a graph break"
        made.append((internals.name_of_traced(tracer), reason))
