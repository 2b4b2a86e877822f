"""The one registry of packed weights.

An entry is found from the tensors that it was packed from, so modules and graphs hold nothing that
could be copied, pickled or go stale. It lives until one of those tensors' storages is freed.
"""

import functools
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import torch
from torch.nn import Parameter

from treadle._native import fingerprint
from treadle._torch.internals import versions
from treadle._torch.routing import Tensors

_Packed = TypeVar("_Packed")


class _Entry(NamedTuple):
    state: object
    packed: Any
    # Weak, and not to the tensors: a reference to a tensor breaks `torch.utils.swap_tensors`.
    storages: list[weakref.ref[torch.UntypedStorage]]


_entries: dict[bytes, _Entry] = {}


def can_freeze(tensors: Tensors) -> bool:
    """Not if they are being trained, or are made anew for each call, as pruned weights are."""
    for tensor in tensors:
        if tensor is not None and (tensor.requires_grad or type(tensor) is not Parameter):
            return False
    return True


def packed(pack: Callable[..., _Packed], tensors: Tensors, *mode: object) -> _Packed:
    """`pack(*tensors, *mode)`, made again only when the tensors or the mode are seen to change."""
    place, samples = fingerprint(tensors)
    state = (samples, versions(tensors), pack, mode)
    entry = _entries.get(place)
    if entry is None or entry.state != state:
        entry = _entries[place] = _Entry(state, pack(*tensors, *mode), _watch(tensors, place))
    result: _Packed = entry.packed
    return result


def forget(tensors: Iterable[torch.Tensor]) -> None:
    """Frees all that was packed from the storage of any of these tensors."""
    storages = {id(tensor.untyped_storage()) for tensor in tensors if _has_storage(tensor)}
    for place, entry in _entries.copy().items():
        if any(id(storage()) in storages for storage in entry.storages):
            _entries.pop(place, None)


def _has_storage(tensor: torch.Tensor) -> bool:
    return type(tensor) is Parameter and tensor.layout is torch.strided


def _watch(tensors: Tensors, place: bytes) -> list[weakref.ref[torch.UntypedStorage]]:
    # Bound now, since a storage can outlive this module's globals when Python exits.
    drop = functools.partial(_entries.pop, place)
    return [weakref.ref(tensor.untyped_storage(), drop) for tensor in tensors if tensor is not None]
