"""Keeps the results of PyTorch's nodes that follow from sizes and a few integers, such as masks.

With cold caches, a dozen such nodes take a small model 0.4 ms.
"""

from collections.abc import Callable, Collection
from operator import getitem
from typing import Any

from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from treadle._compile.internals import is_operator, may_alias
from treadle._compile.simplify import exposed_memory, is_pure
from treadle._native import dense_bytes

_MAX_BYTES = 1 << 21
_MAX_ENTRY_BYTES = 1 << 18
_MAX_INPUT_BYTES = 1 << 14
_OBJECT_BYTES = 256  # About what a number or a tensor takes, beside its elements.


def cache_results(gm: GraphModule, places: Collection[int]) -> GraphModule:
    """The same graph, with one call in place of the nodes that need only these inputs."""
    inputs = gm.graph.find_nodes(op="placeholder")
    known = _known_from({inputs[place] for place in places}, gm.graph)
    if not any(map(is_operator, known)):
        return gm
    keys = [node for node in inputs if any(user in known for user in node.users)]
    needed = [node for node in known if any(user not in known for user in node.users)]

    part = Graph()
    copies: dict[Node, Node] = {node: part.placeholder(node.name) for node in keys}
    for node in known:
        copies[node] = part.node_copy(node, copies.__getitem__)
    part.output([copies[node] for node in needed])

    rest = Graph()
    copies = {node: rest.placeholder(node.name) for node in inputs}
    arguments = tuple(copies[node] for node in keys)
    results = rest.call_function(_cached(GraphModule(gm, part).forward), arguments)
    for place, node in enumerate(needed):
        copies[node] = rest.call_function(getitem, (results, place))
    for node in gm.graph.nodes:
        if node not in copies and node not in known:
            copies[node] = rest.node_copy(node, copies.__getitem__)
    return GraphModule(gm, rest)


def _known_from(inputs: set[Node], graph: Graph) -> dict[Node, None]:
    """In order. Nothing that the caller, or an operator from another library, could write to."""
    exposed = exposed_memory(graph)
    known: dict[Node, None] = {}
    for node in graph.nodes:
        is_ready = all(each in known or each in inputs for each in node.all_input_nodes)
        name = getattr(node.target, "__name__", "")
        # `as_strided` can reach past its tensor, into memory that is in no key.
        is_left = name == "run_program" or name.startswith("as_strided") or node in exposed
        if is_pure(node) and is_ready and not is_left:
            known[node] = None
    # A mere view would put its input in the key: the words of a sentence, say, beside their mask.
    views = set(inputs)
    for node in filter(may_alias, known):
        if node.args[0] in views:
            views.add(node)
    for node in reversed(list(known)):
        if node in views and known.keys().isdisjoint(node.users):
            del known[node]
    return known


def _cached(compute: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    entries: dict[tuple[Any, ...], list[Any]] = {}
    used = 0

    def recall(*inputs: Any) -> list[Any]:
        nonlocal used
        key = tuple([_key(each) for each in inputs])
        if (results := entries.get(key)) is not None:
            return results
        if None in key:
            return compute(*inputs)
        # A result may be a view of an input, which the caller is free to write to later.
        copies = [each.clone() if isinstance(each, Tensor) else each for each in inputs]
        results = compute(*copies)
        if (size := _bytes(results) + _bytes(copies)) <= _MAX_ENTRY_BYTES:
            if (used := used + size) > _MAX_BYTES:
                entries.clear()
                used = size
            entries[key] = results
        return results

    return recall


def _key(given: Any) -> object:
    if type(given) is int:
        return given
    elements = dense_bytes(given, _MAX_INPUT_BYTES)
    return None if elements is None else (given.shape, elements)


def _bytes(result: Any) -> int:
    if isinstance(result, list | tuple):
        return sum(map(_bytes, result))
    return _OBJECT_BYTES + (result.untyped_storage().nbytes() if isinstance(result, Tensor) else 0)
