"""Marks the nodes of the modules that `optimize` excludes, with no break in the graph."""

from contextlib import AbstractContextManager
from typing import Any

from torch.fx import Node, traceback

_KEY = "treadle_excluded"


def marked_as_excluded() -> AbstractContextManager[Any]:
    marker: AbstractContextManager[Any] = traceback.annotate({_KEY: True})
    return marker


def is_excluded(node: Node) -> bool:
    return _KEY in node.meta.get("custom", ())
