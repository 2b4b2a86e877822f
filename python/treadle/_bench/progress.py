"""The progress bar."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import rich.console
import rich.progress

_Item = TypeVar("_Item")


def track(items: Sequence[_Item]) -> Iterable[_Item]:
    """On stderr, if that is a terminal. Without refresh it has no thread to disturb the timing."""
    console = rich.console.Console(stderr=True)
    if not console.file.isatty():
        return items
    return rich.progress.track(
        items, "Measuring", console=console, auto_refresh=False, transient=True
    )
