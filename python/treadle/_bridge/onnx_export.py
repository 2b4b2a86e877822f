"""Lets `torch.onnx.export` take an optimised model, and leave it optimised."""

import functools
import gc
import sys
import traceback
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from treadle._native import instances_of

_MATCHERS = "onnxscript.rewriter._matcher"
# What a matcher keeps of its last match. It sets them all anew for the next.
_LEFTOVERS = ("_graph", "_match", "_current_node")


def in_onnx_export() -> bool:
    """Such a file is for any runtime, so it gets PyTorch's own operators."""
    # To import `torch.onnx` only to ask would slow every other tracer's first call.
    if is_dynamo_compiling() or "torch.onnx" not in sys.modules:
        return False
    return torch.onnx.is_in_onnx_export()


def release_last_graph() -> bool:
    """Returns whether the exporter still had one.

    onnxscript's global rules keep the last graph that they optimised, and with it NumPy arrays of
    the weights, which then cannot be packed. Should these private names change, a test fails.
    """
    if _MATCHERS not in sys.modules:
        return False
    holders = [each for each in _matchers(len(sys.modules)) if vars(each).get("_graph") is not None]
    if not holders or _is_onnxscript_running():
        return False
    for matcher in holders:
        vars(matcher).update(dict.fromkeys(_LEFTOVERS))
    gc.collect()
    return True


@functools.lru_cache(maxsize=1)
def _matchers(module_count: int) -> list[Any]:
    """Searching is slow, and only an import makes new global rules."""
    kind = getattr(sys.modules[_MATCHERS], "SimplePatternMatcher", None)
    return [] if kind is None else instances_of((kind,))


def _is_onnxscript_running() -> bool:
    return any(
        str(frame.f_globals.get("__name__")).startswith("onnxscript")
        for innermost in sys._current_frames().values()
        for frame, _ in traceback.walk_stack(innermost)
    )
