"""Has calls that would each compile the same graph take turns, so that only the first does."""

import contextlib
import os
from collections.abc import Iterator
from threading import RLock

from torch.compiler import is_compiling

_WAIT_SECONDS = 5
_MAX_WAITS = 60

# In a child that was forked while another thread compiled, that compiling never ends.
_is_stranded = False


def _check_child() -> None:
    global _is_stranded
    _is_stranded = is_compiling()


os.register_at_fork(after_in_child=_check_child)


@contextlib.contextmanager
def taking_turns(lock: "RLock") -> Iterator[None]:
    """Goes on without the lock if its holder is long in coming back, and is not compiling.

    A turn includes running the model, which may itself wait for another of its callers. And a
    forked child may inherit a turn that never ends.
    """
    is_held = False
    for _ in range(0 if _is_stranded else _MAX_WAITS):
        if (is_held := lock.acquire(timeout=_WAIT_SECONDS)) or not is_compiling():
            break
    try:
        yield
    finally:
        if is_held:
            lock.release()
