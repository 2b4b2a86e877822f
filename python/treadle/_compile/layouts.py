"""Keeps a training step's images channels last, from one Program to the next.

PyTorch's own nodes rely on the strides that were traced, so they get those back.
"""

import operator
from math import prod

import torch
from torch import Tensor
from torch.fx import Graph, Node

from treadle._compile.formulas import Size
from treadle._compile.internals import hint, is_operator
from treadle._compile.marks import IMAGE, is_image
from treadle._compile.values import Shape

# The axes of a tensor, from the largest stride to the smallest.
Order = tuple[int, ...]

_ON_IMAGES = ("convolution", "pool", "batch_norm", "group_norm", "interpolate")
_KEEP_LAYOUT = ("cat", "clone", "_to_copy", "constant_pad_nd", "native_dropout_backward")


def mark_images(joint: Graph) -> None:
    for node in joint.nodes:
        example = node.meta.get("val")
        if isinstance(example, Tensor) and 3 <= example.dim() <= 5 and _makes_image(node):
            node.meta[IMAGE] = True


def _makes_image(node: Node) -> bool:
    maker = node.all_input_nodes[0] if node.target is operator.getitem else node
    if not is_operator(maker):
        return False
    name = str(maker.target).split(".")[1]
    if name == "convolution_backward":
        return bool(node.args[-1] == 0)
    if any(word in name for word in _ON_IMAGES):
        return True
    is_elementwise: bool = torch.Tag.pointwise in getattr(maker.target, "tags", ())
    keeps_layout = is_elementwise or name in _KEEP_LAYOUT or name.endswith("_backward")
    rank: int = node.meta["val"].dim()
    sources = (each for each in maker.all_input_nodes if is_image(each))
    return keeps_layout and any(each.meta["val"].dim() == rank for each in sources)


def channels_last_strides(shape: Shape) -> list[Size]:
    channels = shape[1]
    strides = [channels * prod(shape[max(axis + 1, 2) :]) for axis in range(len(shape))]
    return [strides[0], 1, *strides[2:]]


def order_of(example: Tensor) -> Order:
    return tuple(sorted(range(example.dim()), key=lambda axis: -hint(example.stride(axis))))


def in_order(tensor: Tensor, order: Order) -> Tensor:
    if tensor.permute(order).is_contiguous():
        return tensor
    return tensor.permute(order).contiguous().permute([order.index(axis) for axis in sorted(order)])
