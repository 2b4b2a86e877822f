"""Runs a graph in PyTorch when compiling it fails, so that a bug in Treadle fails no model."""

import time
from collections.abc import Callable
from typing import Any

from treadle._compile import internals, observe
from treadle._compile.errors import UnsupportedError

# The tests set this, so that the fallback hides no bug from them.
raises_failures = False


def reason_for(failure: Exception) -> str:
    """For `report`. Raises what must not be caught."""
    if isinstance(failure, UnsupportedError):
        return str(failure)
    if raises_failures or isinstance(failure, internals.RestartAnalysis):
        raise failure
    summary = str(failure).strip().partition("\n")[0]
    return f"compiling it failed with {type(failure).__name__}: {summary}"


def in_pytorch(forward: Callable[..., Any], reason: str) -> Callable[..., Any]:
    """A graph's own `forward`, which is observed as one node."""

    def run(*inputs: Any) -> Any:
        if (observation := observe.current.get()) is None:
            return forward(*inputs)
        start = time.perf_counter()
        results = forward(*inputs)
        seconds = time.perf_counter() - start
        observation.events.append(observe.LeftNode("graph", "", reason, seconds))
        return results

    return run
