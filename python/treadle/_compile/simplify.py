"""Removes the nodes that repeat another, such as the mask that each attention layer rebuilds."""

import operator
from typing import Any

from torch.fx import Graph, Node

from treadle._compile.internals import is_operator, may_alias

# PyTorch marks those of their operators that have effects. Another library's need not be marked.
KNOWN_NAMESPACES = ("aten", "prims", "treadle")
_PURE_MODULES = ("_operator", "builtins", "math", "treadle")


def is_pure(node: Node) -> bool:
    """Whether it is known to have no effect, and to give the same result for the same arguments."""
    if node.op != "call_function" or node.is_impure():
        return False
    target: Any = node.target
    if is_operator(node):
        return target.namespace in KNOWN_NAMESPACES
    module = getattr(target, "__module__", None) or ""
    is_on_sizes = module == "torch" and target.__name__.lstrip("_").startswith("sym_")
    return is_on_sizes or module.partition(".")[0] in _PURE_MODULES


def remove_repeats(graph: Graph) -> None:
    graph.eliminate_dead_code(lambda node: node.op != "get_attr" and not is_pure(node))
    exposed = _exposed_memory(graph)
    first: dict[tuple[object, str], Node] = {}
    for node in list(graph.nodes):
        if not is_pure(node) or not (is_operator(node) or node.target is operator.getitem):
            continue
        # As text, 1 differs from 1.0 and 0.0 from -0.0, and a node is its unique name.
        earlier = first.setdefault((node.target, repr((node.args, node.kwargs))), node)
        if earlier is not node and node not in exposed:
            node.replace_all_uses_with(earlier)
            graph.erase_node(node)


def _exposed_memory(graph: Graph) -> set[Node]:
    """What the caller or an unknown operator could write to. Two that are equal must stay two."""
    takers = [node for node in graph.nodes if not is_pure(node) and not _is_aten(node)]
    exposed = {node for taker in takers for node in taker.all_input_nodes}
    for node in reversed(graph.nodes):
        if node in exposed and (node.target is operator.getitem or may_alias(node)):
            exposed.update(node.all_input_nodes[:1])
    return exposed


def _is_aten(node: Node) -> bool:
    return getattr(node.target, "namespace", None) == "aten"
