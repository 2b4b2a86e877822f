"""Keeps the results of PyTorch's nodes that follow from sizes alone, such as a causal mask."""

from collections.abc import Callable
from operator import getitem
from typing import Any

from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from treadle._compile.internals import is_operator
from treadle._compile.simplify import returned_memory

_MAX_ENTRIES = 8
_MAX_ENTRY_BYTES = 1 << 18


def cache_by_sizes(gm: GraphModule, symbols: list[Node]) -> GraphModule:
    """The same graph, with one call in place of the nodes that need only these inputs."""
    known = _known_from(symbols, gm.graph)
    if not any(map(is_operator, known)):
        return gm
    needed = [node for node in known if any(user not in known for user in node.users)]

    part = Graph()
    copies: dict[Node, Node] = {node: part.placeholder(node.name) for node in symbols}
    for node in known:
        copies[node] = part.node_copy(node, copies.__getitem__)
    part.output([copies[node] for node in needed])

    rest = Graph()
    inputs = gm.graph.find_nodes(op="placeholder")
    copies = {node: rest.placeholder(node.name) for node in inputs}
    sizes = tuple(copies[node] for node in symbols)
    results = rest.call_function(_cached(GraphModule(gm, part).forward), sizes)
    for place, node in enumerate(needed):
        copies[node] = rest.call_function(getitem, (results, place))
    for node in gm.graph.nodes:
        if node not in copies and node not in known:
            copies[node] = rest.node_copy(node, copies.__getitem__)
    return GraphModule(gm, rest)


def _known_from(symbols: list[Node], graph: Graph) -> dict[Node, None]:
    """In order. Nothing that the caller, or an operator from another library, could write to."""
    foreign = [node for node in graph.nodes if _is_foreign(node)]
    exposed = returned_memory(graph, [graph.output_node(), *foreign])
    known: dict[Node, None] = {}
    for node in graph.nodes:
        is_plain = node.op == "call_function" and node not in foreign and not node.is_impure()
        is_ready = all(each in known or each in symbols for each in node.all_input_nodes)
        is_program = getattr(node.target, "__name__", "") == "run_program"
        if is_plain and is_ready and not is_program and node not in exposed:
            known[node] = None
    return known


def _is_foreign(node: Node) -> bool:
    return getattr(node.target, "namespace", "aten") != "aten"


def _cached(compute: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    entries: dict[tuple[int, ...], list[Any]] = {}

    def from_sizes(*sizes: int) -> list[Any]:
        if (results := entries.get(sizes)) is None:
            results = compute(*sizes)
            if _bytes(results) <= _MAX_ENTRY_BYTES:
                if len(entries) >= _MAX_ENTRIES:
                    entries.clear()
                entries[sizes] = results
        return results

    return from_sizes


def _bytes(result: Any) -> int:
    if isinstance(result, list | tuple):
        return sum(map(_bytes, result))
    return result.untyped_storage().nbytes() if isinstance(result, Tensor) else 0
