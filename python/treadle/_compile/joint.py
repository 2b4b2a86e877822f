"""Changes the joint graph of a training step, so that its forward pass saves less and fuses more.

Whatever a backward node reads of the forward ones is saved, and so has to leave a Program.
"""

import operator
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.utils.checkpoint import CheckpointPolicy

from treadle._compile import attention_op, joint_ops
from treadle._compile.exclusion import is_excluded
from treadle._compile.internals import all_arguments, is_backward, may_alias
from treadle._compile.layouts import order_of
from treadle._compile.registry import TRANSLATORS

aten = torch.ops.aten

_COPIES = (aten.detach.default, aten.alias.default, aten.clone.default)
_CONVOLUTIONS = (aten.convolution.default, aten.convolution_backward.default)
_ACTIVATION_GRADIENTS = {
    getattr(aten, f"{name}_backward").default
    for name in ("threshold", "hardtanh", "gelu", "silu", "hardswish", "hardsigmoid", "leaky_relu")
}
# Of their second argument, these read only the shape and the layout.
_POOL_GRADIENTS = {
    getattr(aten, f"{name}_backward").default
    for axes in (2, 3)
    for name in (f"max_pool{axes}d_with_indices", f"avg_pool{axes}d", f"_adaptive_avg_pool{axes}d")
}


def save_less(graph: Graph, parameters: Collection[Node]) -> None:
    for node in list(graph.nodes):
        if node.target is aten.native_dropout.default and not is_excluded(node):
            _draw_mask_apart(node)
        elif node.target is attention_op.draw_seed:
            _save(node)
        elif node.target is aten.native_batch_norm_backward.default:
            _normalize_again(node)
            _drop_unread_statistics(node)
        elif node.target in _POOL_GRADIENTS or _skips_weight_gradient(node):
            node.update_arg(1, _empty_like(node.all_input_nodes[1], node))
    _repeat_views(graph, parameters)


def _add(user: Node, target: Any, args: Sequence[Any], example: Any, **kwargs: Any) -> Node:
    """A node before `user`, in its pass and its module."""
    with user.graph.inserting_before(user):
        node = user.graph.call_function(target, tuple(args), kwargs)
    node.meta = {name: value for name, value in user.meta.items() if name != "tensor_meta"}
    node.meta["val"] = example
    return node


def _sizes(tensor: Node, user: Node) -> list[Any]:
    return [
        size if isinstance(size, int) else _add(user, aten.sym_size.int, (tensor, axis), size)
        for axis, size in enumerate(tensor.meta["val"].shape)
    ]


def _empty_like(tensor: Node, user: Node) -> Node:
    """It is made only if PyTorch runs `user`."""
    example = tensor.meta["val"]
    arguments = _sizes(tensor, user), order_of(example)
    kind = {"dtype": example.dtype, "device": example.device}
    return _add(user, aten.empty_permuted.default, arguments, torch.empty_like(example), **kind)


def _skips_weight_gradient(node: Node) -> bool:
    wanted: Any = node.args[-1] if node.target is aten.convolution_backward.default else None
    return wanted is not None and not wanted[1]


def _save(random: Node) -> None:
    """Activation checkpointing would draw it again in PyTorch, from the generator's old state."""
    if "recompute" in random.meta:
        random.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def _draw_mask_apart(dropout: Node) -> None:
    """The mask then depends on no tensor, so PyTorch draws it before the Program starts."""
    input, share, trains = all_arguments(dropout)
    output, mask = dropout.meta["val"]
    is_usual = trains is not False and isinstance(share, float) and 0 < share < 1
    if not (is_usual and mask.is_cpu and output.is_floating_point()):
        return
    layout = _sizes(input, dropout), order_of(input.meta["val"])
    drawn = _add(dropout, joint_ops.draw_mask, (*layout, 1 - share), mask)
    _save(drawn)
    arguments = input, drawn, 1 / (1 - share)
    parts = _add(dropout, aten.native_dropout_backward.default, arguments, output), drawn
    for part in list(dropout.users):
        place: Any = part.args[1]
        part.replace_all_uses_with(parts[place])
        dropout.graph.erase_node(part)
    dropout.graph.erase_node(dropout)


def _without_copies(node: Any) -> Any:
    while isinstance(node, Node) and node.target in _COPIES:
        node = node.args[0]
    return node


def _producer(part: Any, place: int) -> Any:
    part = _without_copies(part)
    is_part = isinstance(part, Node) and part.target is operator.getitem and part.args[1] == place
    return part.args[0] if is_part else None


def _normalize_again(norm_gradient: Node) -> None:
    """An activation's gradient then takes its input from the batch norm's, which is read anyway."""
    incoming, input, weight, *_, mean, inverse_deviation, trains, _, _ = all_arguments(
        norm_gradient
    )
    if not (trains and incoming.target in _ACTIVATION_GRADIENTS and len(incoming.users) == 1):
        return
    saved = _without_copies(incoming.args[1])
    if incoming.target is aten.threshold_backward.default and incoming.args[2] == 0:
        saved = saved.args[0] if saved.target is aten.relu.default else saved
    norm = _producer(saved, 0)
    if (
        norm is None
        or norm is not _producer(mean, 1)
        or mean.meta["val"].dtype is not torch.float32
    ):
        return
    arguments = input, mean, inverse_deviation, weight, norm.args[2]
    again = _add(incoming, joint_ops.normalize, arguments, norm.meta["val"][0])
    incoming.update_arg(1, again)


def _drop_unread_statistics(norm_gradient: Node) -> None:
    running, of_batch = (3, 4), (5, 6)
    for place in running if norm_gradient.args[7] else of_batch:
        norm_gradient.update_arg(place, None)


def _repeat_views(graph: Graph, parameters: Collection[Node]) -> None:
    """The backward pass makes its own views, casts of weights, and padding for convolutions."""
    repeated: dict[Node, Node] = {}

    def is_cheap(node: Node) -> bool:
        if node.target is aten._to_copy.default:
            return node.args[0] in parameters
        if node.target is aten.constant_pad_nd.default:  # Programs fold it, in both passes.
            return all(user.target in _CONVOLUTIONS for user in node.users)
        is_view = may_alias(node) and node.target in TRANSLATORS
        return is_view and isinstance(node.meta.get("val"), Tensor)

    def for_backward(node: Node, user: Node) -> Node:
        if is_backward(node) or not is_cheap(node):
            return node
        if node not in repeated:
            source: Any = node.args[0]
            args = for_backward(source, user), *node.args[1:]
            repeated[node] = _add(user, node.target, args, node.meta["val"], **node.kwargs)
        return repeated[node]

    for node in list(filter(is_backward, graph.nodes)):
        if isinstance(node.meta.get("val"), Tensor | tuple | list):
            for source in node.all_input_nodes:
                node.replace_input_with(source, for_backward(source, node))
