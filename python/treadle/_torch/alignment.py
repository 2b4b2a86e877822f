"""Moves weights off addresses that Treadle can read only through a copy.

transformers leaves weights in the mapping of their file, wherever its header happens to end.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from treadle._torch.internals import swap_memory
from treadle._torch.precision import DATA_TYPES
from treadle._torch.routing import is_dense_on_cpu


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
    """For a graph, which does not know its model. Every view of the storage moves with it."""
    storage = weight.untyped_storage()
    if _is_misaligned(weight) and not storage.is_shared():
        swap_memory(storage, storage.clone())


def _is_misaligned(tensor: Tensor) -> bool:
    return (
        type(tensor) in (Tensor, nn.Parameter)
        and tensor.dtype in DATA_TYPES
        and is_dense_on_cpu(tensor)
        and tensor.data_ptr() % tensor.element_size() != 0
    )


def _memory(tensor: Tensor) -> tuple[int, int]:
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.nbytes()
