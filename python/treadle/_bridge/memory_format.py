"""The memory format that PyTorch gives to a convolution's output and gradients."""

import torch
from torch import Tensor

from treadle._bridge.internals import empty_strided
from treadle._bridge.precision import DATA_TYPES
from treadle._bridge.routing import ALLOCATORS
from treadle._native import Allocator

# By `channels_last`, then by type.
IMAGE_ALLOCATORS = {
    False: ALLOCATORS,
    True: {dtype: Allocator(empty_strided, dtype, True) for dtype in DATA_TYPES},
}


def gives_channels_last(input: Tensor, weight: Tensor) -> bool:
    # PyTorch makes a sequence contiguous first, which leaves one of a single channel as it is.
    if input.dim() == 3 and not input.is_contiguous():
        return _looks_channels_last(weight)
    return _looks_channels_last(input) or _looks_channels_last(weight)


def in_format(tensor: Tensor, channels_last: bool) -> Tensor:
    """Always a copy: `contiguous` would keep the strides of axes of size 1."""
    if not channels_last:
        return tensor.clone(memory_format=torch.contiguous_format)
    if tensor.dim() == 3:
        return in_format(tensor.unsqueeze(2), True).squeeze(2).clone()
    return tensor.clone(
        memory_format=torch.channels_last if tensor.dim() == 4 else torch.channels_last_3d
    )


def _looks_channels_last(tensor: Tensor) -> bool:
    """Whether the strides grow from the channels, through the spatial axes, to the batch.

    They may leave gaps. If they fit both formats, the tensor counts as contiguous.
    """
    strides = tensor.stride()
    if not 3 <= len(strides) <= 5 or not 0 < strides[1] <= strides[-1]:
        return False
    shape = tensor.shape
    span = strides[1] * shape[1]
    for axis in range(len(strides) - 1, 1, -1):
        if strides[axis] < span:
            return False
        span = strides[axis] * shape[axis]
    return bool(strides[1] < span <= strides[0])
