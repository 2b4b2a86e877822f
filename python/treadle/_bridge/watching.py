"""Marks the storages of weights, so that every later write to them shows.

PyTorch clears a storage's mark whenever it hands out a writable pointer. So a weight can be watched
if PyTorch owns its memory, and nobody has such a pointer yet.
"""

import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from treadle._bridge import internals
from treadle._bridge.holders import Holders, idle_holders, possible_writers
from treadle._bridge.moving import is_plain_weight, mapped_from_files, move
from treadle._bridge.routing import dispatched
from treadle._native import OpenCall, is_marked, mark, owns_memory, use_counts


@dataclass
class _Excuse:
    """References that autograd or TorchScript had to a weight when Treadle first met it.

    They look just like a DLPack export. Autograd's are excused while its graph lives. A later
    export clears the mark and leaves the version, so the others are excused once for each version.
    """

    references: int = 0
    graph: Callable[[], object] | None = None  # A weak reference into it.
    marked_version: int | None = -1

    def covers(self, weight: Tensor) -> int:
        if self.graph is not None:
            return 0 if self.graph() is None else self.references
        return 0 if self.marked_version == internals.version_of(weight) else self.references


@dataclass
class _Watch:
    """Its tables are by the `id` of the storage's tensors."""

    # Weak, and not to a tensor: a reference to a tensor breaks `torch.utils.swap_tensors`.
    storage: weakref.ref[UntypedStorage]
    excuses: dict[int, _Excuse] = field(default_factory=dict)
    idle: set[int] = field(default_factory=set)  # Had no writable holder under the present mark.
    writers: list[OpenCall] = field(default_factory=list)  # Calls that began before that mark.
    dependants: dict[int, Callable[[int], object]] = field(default_factory=dict)
    is_borrowed: bool = False  # From memory that others write, so that it must not move.

    def expire(self) -> None:
        self.idle.clear()
        self.writers.clear()
        while self.dependants:
            key, drop = self.dependants.popitem()
            drop(key)


# By the `id` of each storage.
_watches: dict[int, _Watch] = {}


def prepare(tensors: Iterable[Tensor]) -> None:
    """For a model that is about to be frozen, while it is idle and its weights are trainable.

    All of its tensors leave their file, so that the mapping's pages are given back.
    """
    if not internals.can_watch:
        return
    weights = list(filter(is_plain_weight, tensors))
    for weight in weights:
        _update_excuse(_watch_of(weight), weight, dispatching=0)
    for weight in mapped_from_files(weights):
        if not owns_memory(weight) and _idle_holders(_watch_of(weight), weight) is not None:
            move(weight, in_use=False)


def watch(weights: Sequence[Tensor]) -> bool:
    """Returns whether `is_marked` will show every write from now on. One thread at a time."""
    # A write to a storage that two of them share can clear the mark that the first one got.
    return all(map(_watch, weights)) and all(id(each) in _watch_of(each).idle for each in weights)


def _watch(weight: Tensor) -> bool:
    if not (internals.can_watch and is_plain_weight(weight)):
        return False
    state = _watch_of(weight)
    if not is_marked(weight):
        state.expire()
    elif id(weight) in state.idle:
        return True
    if not owns_memory(weight):
        state.is_borrowed = state.is_borrowed or not mapped_from_files([weight])
        if state.is_borrowed:
            return False
    if (holders := _idle_holders(state, weight)) is None:
        return False
    if not owns_memory(weight):
        move(weight, in_use=True)
    if not (state.idle or mark(*holders)):
        return False
    # A write through the weight itself raises its version when it ends, if it has one.
    if weight.is_inference() or len(holders.tensors) > 1:
        state.writers += possible_writers()
    state.idle.add(id(weight))
    state.excuses[id(weight)].marked_version = internals.version_of(weight)
    return True


def writers(weights: Sequence[Tensor]) -> list[OpenCall]:
    """The calls that may still be writing to watched weights, unseen by their marks."""
    return [call for each in weights for call in _watch_of(each).writers if not call.has_returned()]


def depend(weight: Tensor, key: int, drop: Callable[[int], object]) -> None:
    """Has `drop(key)` called when the weight's storage is marked anew, forgotten or freed."""
    _watch_of(weight).dependants[key] = drop


def forget(weight: Tensor) -> None:
    if is_plain_weight(weight) and _end(id(storage := weight.untyped_storage())):
        storage.data_ptr()  # This clears the mark.


def _watch_of(weight: Tensor) -> _Watch:
    storage = weight.untyped_storage()
    key = id(storage)
    if key not in _watches:
        _watches[key] = _Watch(weakref.ref(storage, lambda _: _end(key)))
    return _watches[key]


def _end(key: int) -> bool:
    if (state := _watches.pop(key, None)) is not None:
        state.expire()
    return state is not None


def _update_excuse(state: _Watch, weight: Tensor, dispatching: int) -> _Excuse:
    excuse = state.excuses.get(id(weight))
    references = max(use_counts([weight])[1] - 1 - dispatching, 0)
    if weight.requires_grad and references and not (excuse and excuse.covers(weight)):
        excuse = _Excuse(references, _weakref_into_graph(weight))
    elif excuse is None:
        excuse = _Excuse(references if dispatching else 0)
    state.excuses[id(weight)] = excuse
    return excuse


def _weakref_into_graph(weight: Tensor) -> Callable[[], object]:
    """A graph that holds a trainable weight also holds the node that sums its gradient."""
    if weight.is_inference():
        return lambda: None
    with torch.inference_mode(False):
        node = torch.autograd.graph.get_gradient_edge(weight).node
    metadata: Any = node.metadata
    return weakref.ref(metadata.setdefault(__name__, set()))


def _idle_holders(state: _Watch, weight: Tensor) -> Holders | None:
    # The dispatcher holds all the tensors of a call alike.
    dispatching = min(
        (use_counts([each])[1] - 1 for each in dispatched.get() if each is not None), default=0
    )
    excused = _update_excuse(state, weight, dispatching).covers(weight)
    return idle_holders(weight, dispatching=dispatching, excused=excused)
