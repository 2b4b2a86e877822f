"""Moves weights out of memory that Treadle cannot read in place, or cannot watch.

transformers leaves weights in the mapping of their file, wherever its header happens to end.
"""

import weakref
from bisect import bisect
from collections.abc import Iterable
from pathlib import Path

import torch
from torch import Tensor, nn

from treadle._bridge import internals
from treadle._bridge.precision import DATA_TYPES
from treadle._bridge.routing import is_dense_on_cpu
from treadle._native import owns_memory


def align_weights(layers: Iterable[nn.Module], model: nn.Module) -> None:
    """Whole storages move, and all of the model's tensors in them, so that ties are kept."""
    misaligned = {
        _memory(weight): weight.untyped_storage()
        for layer in layers
        for weight in layer.parameters()
        if _is_misaligned(weight)
    }
    copies = {memory: storage.clone() for memory, storage in misaligned.items()}
    for tensor in (*model.parameters(), *model.buffers()):
        if _is_misaligned(tensor) and (storage := copies.get(_memory(tensor))) is not None:
            with torch.inference_mode(tensor.is_inference()):
                layout = tensor.storage_offset(), tensor.shape, tensor.stride()
                tensor.data = tensor.new_empty(0).set_(storage, *layout)


def align_storage(weight: Tensor) -> None:
    """For a graph, which does not know its model."""
    if _is_misaligned(weight) and not weight.is_shared():
        move(weight, in_use=True)


def move(weight: Tensor, *, in_use: bool) -> None:
    """To memory of PyTorch's own, with every view of its storage.

    Another thread may be reading a weight that is `in_use`, so its storage keeps the old memory.
    """
    if internals.swap_memory is not None:
        storage = weight.untyped_storage()
        internals.swap_memory(storage, old := storage.clone())
        if in_use:
            weakref.finalize(storage, id, old)


def mapped_from_files(weights: Iterable[Tensor]) -> list[Tensor]:
    """Those in a private mapping of a file. A move takes no writer's effect away from them."""
    borrowed = [weight for weight in weights if not owns_memory(weight)]
    if not borrowed or not (maps := Path("/proc/self/maps")).exists():
        return []
    regions = [line.split()[:5] for line in maps.read_bytes().splitlines()]
    starts = [int(addresses.partition(b"-")[0], 16) for addresses, *_ in regions]

    def is_mapped(weight: Tensor) -> bool:
        _, access, _, _, inode = regions[bisect(starts, internals.address_of(weight)) - 1]
        return weight.numel() > 0 and access.endswith(b"p") and inode != b"0"

    return list(filter(is_mapped, borrowed))


def is_plain_weight(tensor: Tensor) -> bool:
    return (
        type(tensor) in (Tensor, nn.Parameter)
        and tensor.dtype in DATA_TYPES
        and is_dense_on_cpu(tensor)
    )


def _is_misaligned(tensor: Tensor) -> bool:
    return is_plain_weight(tensor) and internals.address_of(tensor) % tensor.element_size() != 0


def _memory(tensor: Tensor) -> tuple[int, int]:
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.nbytes()
