"""Tells whether someone may already have a writable pointer into a weight.

A mark shows the pointers that PyTorch hands out after it. Earlier ones belong to a running
operator, a DLPack export or a NumPy array. The first two hold a reference in C++ to some tensor of
the storage, and the last holds a tensor of its own. Other aliases, such as a `state_dict`'s, are
harmless.
"""

import gc
import weakref
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from torch import Tensor, UntypedStorage, nn

from treadle._native import storage_address, use_counts
from treadle._torch.internals import base_of

# Of a storage that has one tensor: that tensor's reference, and the Python object's.
_SOLE_USES = 2


class Holders(NamedTuple):
    """What `treadle._native.mark` takes."""

    tensors: list[Tensor]
    counts: list[int]


class _Census(NamedTuple):
    """The tensors of one storage, for as long as it has this many uses and they all live."""

    uses: int
    # Not those of modules, since a weak reference to a tensor breaks `torch.utils.swap_tensors`.
    aliases: list[weakref.ref[Tensor]]
    views: Counter[int]  # By the `id` of the tensor that they hold.
    hidden: int  # Tensors that Python cannot see, such as the views that autograd saves.
    has_array: bool


_NO_ALIASES = _Census(_SOLE_USES, [], Counter(), 0, False)
_censuses: weakref.WeakKeyDictionary[UntypedStorage, _Census] = weakref.WeakKeyDictionary()


def idle_holders(weight: Tensor, *, passing: int = 0, excused: int = 0) -> Holders | None:
    """None if one of the weight's holders may have a pointer.

    The dispatcher holds `passing` references to it, and autograd or TorchScript up to `excused`.
    """
    census, aliases = _current_census(weight)
    tensors = [weight, *(alias for alias in aliases if alias is not weight)]
    counts = use_counts(tensors)
    own, *others = (
        count - 1 - census.views[id(tensor)]
        for tensor, count in zip(tensors, counts[1:], strict=True)
    )
    is_idle = (
        counts[0] == census.uses
        and own <= passing + excused
        and not any(others)
        and not census.has_array
        and (census.hidden == 0 or excused > 0)
    )
    return Holders(tensors, counts) if is_idle else None


def _current_census(weight: Tensor) -> tuple[_Census, list[Tensor]]:
    storage = weight.untyped_storage()
    uses = use_counts([weight])[0]
    if uses == _SOLE_USES:
        return _NO_ALIASES, []
    census = _censuses.get(storage)
    if census is None or census.uses != uses or any(each() is None for each in census.aliases):
        _take_censuses(weight)
        census = _censuses[storage]
    return census, [alias for each in census.aliases if (alias := each()) is not None]


def _take_censuses(weight: Tensor) -> None:
    """Going through all objects takes long, so this serves every module's storages at once."""
    objects = gc.get_objects()
    owned = {id(weight)}
    groups: defaultdict[int, dict[int, Tensor]] = defaultdict(dict)
    for each in [weight, *objects]:
        kind = type(each)
        if kind is Tensor or kind is nn.Parameter:
            groups[storage_address(each)][id(each)] = each
            if kind is nn.Parameter:
                owned.add(id(each))
        elif issubclass(kind, nn.Module) and "training" in vars(each):  # Or it is half made.
            owned.update(map(id, _buffers_of(each)))
    referred: set[int] | None = None
    for address, group in groups.items():
        if address == 0 or owned.isdisjoint(group):
            continue
        first = next(iter(group.values()))
        storage = first.untyped_storage()
        uses = use_counts([first])[0]
        if uses == _SOLE_USES and id(weight) not in group:
            continue
        bases = [base for each in group.values() if (base := base_of(each)) is not None]
        group.update((id(base), base) for base in bases if storage_address(base) == address)
        views = Counter(map(id, bases))
        aliases = [each for key, each in group.items() if key not in owned]
        has_array = False
        # `numpy()` pins the storage, and the collector cannot see an array's hold on its tensor.
        if aliases and not storage.resizable():
            referred = referred or set(map(id, gc.get_referents(*objects)))
            has_array = any(id(each) not in referred and id(each) not in views for each in aliases)
        hidden = uses - 1 - len(group)
        _censuses[storage] = _Census(uses, [*map(weakref.ref, aliases)], views, hidden, has_array)


def _buffers_of(module: Any) -> list[Tensor]:
    return list(nn.Module.buffers(module, recurse=False))
