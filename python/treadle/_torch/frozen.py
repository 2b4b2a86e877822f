"""The one registry of packed weights.

An entry is found from the tensors that it was packed from, so modules and graphs hold nothing that
could be copied, pickled or go stale. It lives until one of those tensors' storages is freed.
"""

import functools
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import get_num_threads
from torch.nn import Parameter

from treadle._native import Error, Frozen, find_packed
from treadle._torch.internals import VERSION, has_version, tracing_types
from treadle._torch.precision import DATA_TYPES, choose_math
from treadle._torch.routing import ALLOCATORS, Tensors, is_dense_on_cpu, is_plain_eager

_Packed = TypeVar("_Packed")


class _Watch(NamedTuple):
    # Weak, and not to a tensor: a reference to a tensor breaks `torch.utils.swap_tensors`.
    storage: weakref.ref[torch.UntypedStorage]
    address: int
    places: set[int]


# By the place in memory of the tensors that were packed, one entry for each form, newest first.
# A compiled program looks its weights up here by itself.
entries: dict[int, tuple[Frozen, ...]] = {}
_MAX_FORMS = 8
# For the `id` of each storage, the entries that depend on it.
_watches: dict[int, _Watch] = {}

# `find(tensors, mode)` gives the packed weights if they are current, and otherwise None.
find = functools.partial(find_packed, entries)


def can_freeze(tensors: Tensors) -> bool:
    """Not if they are being trained, or are made anew for each call, as pruned weights are."""
    for tensor in tensors:
        if tensor is None:
            continue
        if type(tensor) is not Parameter and not _stands_for_parameter(tensor):
            return False
        if tensor.requires_grad:
            return False
    return has_version


def packed(pack: Callable[..., _Packed], tensors: Tensors, mode: tuple[object, ...]) -> _Packed:
    """`pack(tensors, *mode)`, made again only when the tensors or the mode are seen to change.

    The mode is the math, the output's type and the form. Layers that share weights can differ in
    form, such as a convolution's dilation, so a new form leaves the others in place.
    """
    result: _Packed | None = find(tensors, mode)
    if result is None:
        result = pack(tensors, *mode)
        store(result, tensors, mode)
    return result


def store(result: object, tensors: Tensors, mode: tuple[object, ...]) -> None:
    entry = Frozen(tensors, VERSION, mode, result)
    watches = [_watch(tensor.untyped_storage()) for tensor in tensors if tensor is not None]
    for watch in watches:
        watch.places.add(entry.place)
    others = [
        other
        for other in entries.get(entry.place, ())
        if other.has_same_weights(entry) and other.mode[:2] == mode[:2] and other.mode != mode
    ]
    entries[entry.place] = (entry, *others)[:_MAX_FORMS]


def run_directly(
    kernel: Callable[..., Any],
    arguments: object,
    weights: tuple[Any, ...],
    fast_math: bool | None,
    family: str,
    form: object,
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
        found = find(weights, (choose_math(dtype, fast_math, family), dtype, form))
        if found is None:
            return None
        return kernel(arguments, found, ALLOCATORS[dtype], get_num_threads())
    except (Error, TypeError):
        return None


def forget(tensors: Iterable[torch.Tensor]) -> None:
    """Frees all that was packed from the storage of any of these tensors."""
    for tensor in tensors:
        if type(tensor) in (torch.Tensor, Parameter) and is_dense_on_cpu(tensor):
            _drop(id(tensor.untyped_storage()))


def _stands_for_parameter(tensor: torch.Tensor) -> bool:
    return type(tensor) in tracing_types and isinstance(tensor, Parameter)


def _watch(storage: torch.UntypedStorage) -> _Watch:
    key, address = id(storage), storage.data_ptr()
    # `share_memory_` moves a living storage, and leaves its old entries out of reach.
    if key in _watches and _watches[key].address != address:
        _drop(key)
    return _watches.setdefault(
        key, _Watch(weakref.ref(storage, lambda _: _drop(key)), address, set())
    )


def _drop(key: int) -> None:
    if (watch := _watches.pop(key, None)) is not None:
        for place in watch.places.copy():
            entries.pop(place, None)
