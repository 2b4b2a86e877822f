"""Tells whether someone may already have a writable pointer into a weight.

A mark shows the pointers that PyTorch hands out after it. Earlier ones belong to a running
operator, a DLPack export or a NumPy array. An export holds a reference in C++ to some tensor of the
storage, and an array holds a tensor of its own. An operator that Python called may hold nothing, so
only its thread shows it. Other aliases, such as a `state_dict`'s, are harmless.
"""

import time
import weakref
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor, UntypedStorage, nn

from treadle._bridge.internals import base_of, buffer_ids
from treadle._native import (
    OpenCall,
    instances_of,
    open_calls,
    storage_address,
    unseen_references,
    use_counts,
)

# Of a storage that has one tensor: that tensor's reference, and the Python object's.
_SOLE_USES = 2
# Where aliases keep coming and going, all but a storage's first few censuses take at most this
# share of the time. Its weights are read unpacked in between.
_FREE_CENSUSES = 4
_CENSUS_SHARE = 0.02
# Where idle threads wait, by module and function. None of them calls an operator.
_WAITS = {
    ("concurrent.futures.thread", "_worker"),
    ("selectors", "select"),
    ("socket", "accept"),
    ("socket", "readinto"),
    ("threading", "_wait_for_tstate_lock"),
    ("threading", "join"),
    ("threading", "wait"),
}


class Holders(NamedTuple):
    """What `treadle._native.mark` takes."""

    tensors: list[Tensor]
    counts: list[int]


@dataclass
class _Census:
    """The tensors of one storage, for as long as it has this many uses and they all live."""

    uses: int
    # Not those of modules, since a weak reference to a tensor breaks `torch.utils.swap_tensors`.
    aliases: list[weakref.ref[Tensor]] = field(default_factory=list)
    # By the `id` of the tensor that they hold.
    views: Counter[int] = field(default_factory=Counter)
    hidden: int = 0  # Tensors that Python cannot see, such as the views that autograd saves.
    may_have_array: bool = False
    has_served: bool = False
    predecessors: int = 0  # Earlier censuses of this storage that were used.

    def count(self) -> int:
        return self.predecessors + self.has_served


_censuses: weakref.WeakKeyDictionary[UntypedStorage, _Census] = weakref.WeakKeyDictionary()
_next_census_time = 0.0


def idle_holders(weight: Tensor, *, dispatching: int = 0, excused: int = 0) -> Holders | None:
    """None if one of the weight's holders may have a pointer.

    The dispatcher has `dispatching` references to it, and autograd or TorchScript up to `excused`.
    """
    if (census := _current_census(weight)) is None:
        return None
    aliases = (each() for each in census.aliases)
    tensors = [weight, *(alias for alias in aliases if alias is not None and alias is not weight)]
    counts = use_counts(tensors)
    own, *others = (
        count - 1 - census.views[id(tensor)]
        for tensor, count in zip(tensors, counts[1:], strict=True)
    )
    is_idle = (
        counts[0] == census.uses
        and own <= dispatching + excused
        and not any(others)
        and not census.may_have_array
        and (census.hidden == 0 or excused > 0)
    )
    return Holders(tensors, counts) if is_idle else None


def possible_writers() -> list[OpenCall]:
    """The calls of other threads that could be PyTorch's operators."""
    return [
        call
        for call, frame in open_calls()
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) not in _WAITS
    ]


def _current_census(weight: Tensor) -> _Census | None:
    global _next_census_time
    storage = weight.untyped_storage()
    uses = use_counts([weight])[0]
    if uses == _SOLE_USES:
        return _Census(uses)
    census = _censuses.get(storage)
    if census is None or census.uses != uses or any(each() is None for each in census.aliases):
        start = time.monotonic()
        if census is not None and census.count() >= _FREE_CENSUSES and start < _next_census_time:
            return None
        _take_censuses(weight)
        _next_census_time = start + (time.monotonic() - start) / _CENSUS_SHARE
        census = _censuses[storage]
    census.has_served = True
    return census


def _take_censuses(weight: Tensor) -> None:
    """Going through all objects takes long, so this serves every module's storages at once."""
    owned, groups = _tensors_by_storage(weight)
    pinned: list[tuple[_Census, Tensor]] = []
    for address, group in groups.items():
        if address != 0 and not owned.isdisjoint(group):
            pinned += _take_census(group, owned)
    if pinned:
        unseen = unseen_references([alias for _, alias in pinned])
        for (census, _), count in zip(pinned, unseen, strict=True):
            census.may_have_array |= count > 0


def _tensors_by_storage(weight: Tensor) -> tuple[set[int], dict[int, dict[int, Tensor]]]:
    """Also gives those that belong to modules. All are by their `id`."""
    owned = {id(weight)}
    groups: defaultdict[int, dict[int, Tensor]] = defaultdict(dict)
    for each in [weight, *instances_of((Tensor, nn.Module))]:
        if type(each) in (Tensor, nn.Parameter):
            groups[storage_address(each)][id(each)] = each
            if type(each) is nn.Parameter:
                owned.add(id(each))
        elif isinstance(each, nn.Module):
            owned.update(buffer_ids(each))
    return owned, groups


def _take_census(group: dict[int, Tensor], owned: set[int]) -> list[tuple[_Census, Tensor]]:
    """Returns the aliases that may be a NumPy array's. `numpy()` leaves a storage not resizable."""
    first = next(iter(group.values()))
    storage = first.untyped_storage()
    bases = [base for each in group.values() if (base := base_of(each)) is not None]
    group.update(
        (id(base), base) for base in bases if storage_address(base) == storage_address(first)
    )
    aliases = [each for key, each in group.items() if key not in owned]
    uses, views = use_counts([first])[0], Counter(map(id, bases))
    census = _Census(uses, [*map(weakref.ref, aliases)], views, hidden=uses - 1 - len(group))
    if storage in _censuses:
        census.predecessors = _censuses[storage].count()
    _censuses[storage] = census
    if storage.resizable():
        return []
    census.may_have_array = census.hidden > 0
    return [(census, alias) for alias in aliases if id(alias) not in views]
