"""Finds the caches of keys and values in a graph, so that a step copies none of their past."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from treadle._bridge.internals import can_watch
from treadle._compile.internals import hint

aten = torch.ops.aten

_POSITIONS = 2  # The axis, in [batch, heads, positions, size].
_ATTENTION = aten._scaled_dot_product_flash_attention_for_cpu.default
# These work on any strides, and their results depend on them. A `view` might fail.
_PASS_STRIDES_ON = (
    *(aten.slice.Tensor, aten.unsqueeze.default, aten.expand.default),
    *(aten.alias.default, aten.detach.default, aten._to_copy.default),
)


class KvCache(NamedTuple):
    """A node whose result is a cache of keys or values."""

    past: Node | None  # The graph's input that it continues, unless it starts the cache.
    grows: bool  # Or else it is the new value of `past`, and may be written over that.


def find_kv_caches(graph: Graph, written: Sequence[Node]) -> dict[Node, KvCache]:
    """`written` are the inputs whose new values are the graph's first outputs."""
    outputs: Any = graph.output_node().args[0]
    caches = {
        new: KvCache(past, grows=False)
        for past, new in zip(written, outputs, strict=False)
        if new.target is aten.index_copy.default and new.args[0] is past and _readers(past) == [new]
    }
    joins = graph.find_nodes(op="call_function", target=aten.cat.default) if can_watch else ()
    for node in joins:
        if _joins_positions(node) and _only_serves_attention(node):
            past = node.args[0][0]
            if past.meta["val"].dim() == 1:  # An empty tensor, with which transformers begins.
                caches[node] = KvCache(None, grows=True)
            elif past.op == "placeholder" and past not in written and _has_gaps(past):
                caches[node] = KvCache(past, grows=True)
    return caches


def _readers(node: Node) -> list[Node]:
    return [user for user in node.users if user.target is not aten.sym_size.int]


def _joins_positions(node: Node) -> bool:
    parts, axis, *_ = *node.args, 0
    types = {each.meta["val"].dtype for each in (node, *node.all_input_nodes)}
    is_along = node.meta["val"].dim() == 4 and axis in (_POSITIONS, _POSITIONS - 4)
    return is_along and isinstance(parts, list) and len(parts) == 2 and len(types) == 1


def _has_gaps(node: Node) -> bool:
    """Between its heads. A contiguous cache stays so, since its model may rely on that."""
    _, _, positions, size = _shape(node)
    _, head_stride, *inner = map(hint, node.meta["val"].stride())
    return inner == [size, 1] and head_stride > positions * size > 0


def _only_serves_attention(node: Node) -> bool:
    """And leaves the graph."""
    return set(_ends(node)) == {"output", _ATTENTION}


def _ends(node: Node) -> Iterable[object]:
    """The targets of the nodes that see its strides. Repeating its heads counts as attention."""
    for user in _readers(node):
        is_unchanged = user.target is aten._unsafe_view.default and _shape(user) == _shape(node)
        if user.target in _PASS_STRIDES_ON or is_unchanged:
            yield from _ends(user)
        elif user.target is aten.clone.default and node.target is aten.expand.default:
            yield (
                _ATTENTION if user.kwargs.get("memory_format") is torch.contiguous_format else None
            )
        else:
            yield user.target


def _shape(node: Node) -> list[int]:
    return [hint(size) for size in node.meta["val"].shape]
