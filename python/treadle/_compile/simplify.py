"""Removes the nodes that repeat another, such as the mask that each attention layer rebuilds."""

import operator

from torch.fx import Graph, Node

from treadle._compile.internals import is_operator, may_alias


def remove_repeats(graph: Graph) -> None:
    graph.eliminate_dead_code()
    returned = returned_memory(graph, [graph.output_node()])
    first: dict[tuple[object, str], Node] = {}
    for node in list(graph.nodes):
        if node.is_impure() or not (is_operator(node) or node.target is operator.getitem):
            continue
        # As text, 1 differs from 1.0 and 0.0 from -0.0, and a node is its unique name.
        earlier = first.setdefault((node.target, repr((node.args, node.kwargs))), node)
        if earlier is not node and node not in returned:
            node.replace_all_uses_with(earlier)
            graph.erase_node(node)


def returned_memory(graph: Graph, takers: list[Node]) -> set[Node]:
    """The takers may write to these, so two that are equal must still be two."""
    returned = {node for taker in takers for node in taker.all_input_nodes}
    for node in reversed(graph.nodes):
        if node in returned and (node.target is operator.getitem or may_alias(node)):
            returned.update(node.all_input_nodes[:1])
    return returned
