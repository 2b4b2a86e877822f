"""The one registry of packed weights.

An entry is found from the tensors that it was packed from, so modules and graphs hold nothing that
could be copied, pickled or go stale. It serves until one of those tensors' storages is written.
"""

import functools
import os
import threading
import warnings
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch import get_num_threads
from torch.nn import Parameter

from treadle._bridge import onnx_export, watching
from treadle._bridge.internals import VERSION, tracing_types
from treadle._bridge.precision import DATA_TYPES, choose_math
from treadle._bridge.routing import ALLOCATORS, Tensors, is_plain_eager
from treadle._native import Error, Frozen, find_packed, find_untrained

_Packed = TypeVar("_Packed")

# By the place in memory of the tensors that were packed, one entry for each form, newest first.
# A compiled program looks its weights up here by itself.
entries: dict[int, tuple[Frozen, ...]] = {}
_MAX_FORMS = 8

# `find(tensors, mode)` gives the packed weights if they are current, and otherwise None.
find = functools.partial(find_untrained, entries)

# Held from a mark until its entry is stored, so that no entry outlives its mark.
_packing = threading.RLock()


def _unlock_in_child() -> None:
    global _packing
    _packing = threading.RLock()


os.register_at_fork(after_in_child=_unlock_in_child)


def can_freeze(tensors: Tensors) -> bool:
    """Not if they are being trained, or are made anew for each call, as pruned weights are."""
    for tensor in tensors:
        if tensor is None:
            continue
        if type(tensor) is not Parameter and not _stands_for_parameter(tensor):
            return False
        if tensor.requires_grad:
            return False
    return True


def packed(
    pack: Callable[..., _Packed], tensors: Tensors, mode: tuple[object, ...]
) -> _Packed | None:
    """`pack(tensors, *mode)`, made again only when the tensors or the mode have changed.

    None if a write to the tensors could go unseen, so that they have to be read as they are.

    The mode is the math, the output's type, the form and `quantize`. Layers that share weights can
    differ in form, such as a convolution's dilation, so a new form leaves the others in place.
    """
    result: _Packed | None = find_packed(entries, tensors, mode)
    if result is not None:
        return result
    weights = [tensor for tensor in tensors if tensor is not None]
    with _packing:
        result = find_packed(entries, tensors, mode)
        if result is None and _watch(weights):
            entry = Frozen(tensors, VERSION, mode, watching.writers(weights))
            entry.packed = result = pack(tensors, *mode)
            _store(entry, weights)
    if result is None and mode[-1]:
        shape = list(weights[0].shape)
        warnings.warn(
            f"quantize is not applied to the layer whose weight has shape {shape}, nor to the "
            "compiled program around it, while its tensors share their memory with NumPy, DLPack "
            "or another process. Assign a clone() to each.",
            stacklevel=1,
        )
    return result


def watch_ahead(weights: Iterable[torch.Tensor]) -> None:
    """Before an autograd node holds them, which would look like an export."""
    with _packing:
        for weight in weights:
            _watch([weight])


def _watch(weights: list[torch.Tensor]) -> bool:
    return watching.watch(weights) or (onnx_export.release_last_graph() and watching.watch(weights))


def _store(entry: Frozen, weights: list[torch.Tensor]) -> None:
    for weight in weights:
        watching.depend(weight, entry.place, _drop)
    others = [
        other
        for other in entries.get(entry.place, ())
        if other.has_same_weights(entry)
        and other.mode[:2] == entry.mode[:2]
        and other.mode != entry.mode
    ]
    entries[entry.place] = (entry, *others)[:_MAX_FORMS]


def _drop(place: int) -> None:
    entries.pop(place, None)


def run_directly(
    kernel: Callable[..., Any],
    arguments: object,
    weights: tuple[Any, ...],
    fast_math: bool | None,
    family: str,
    form: object,
    quantize: str | None,
) -> Any:
    """The short way for a frozen layer's plain inference, around `Operator.run` and its costs.

    Returns `kernel(arguments, packed, allocator, threads)`. None leaves the call, and any error in
    it, to the long way, which also packs the weights. The kernel declines what is not a plain
    tensor of the weights' type.
    """
    weight = weights[0]
    if not is_plain_eager() or (dtype := weight.dtype) not in DATA_TYPES or not weight.is_cpu:
        return None
    try:
        found = find(
            weights, (choose_math(dtype, fast_math, family, quantize), dtype, form, quantize)
        )
        if found is None:
            return None
        return kernel(arguments, found, ALLOCATORS[dtype], get_num_threads())
    except (Error, TypeError):
        return None


def forget(tensors: Iterable[torch.Tensor]) -> None:
    """Frees all that was packed from the storage of any of these tensors."""
    with _packing:
        for tensor in tensors:
            watching.forget(tensor)


def _stands_for_parameter(tensor: torch.Tensor) -> bool:
    return type(tensor) in tracing_types and isinstance(tensor, Parameter)
