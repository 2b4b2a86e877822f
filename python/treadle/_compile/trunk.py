"""Splits Dynamo's graph, if several of its outputs need gradients, where they branch off.

AOTAutograd makes one node of a whole graph. So an activation that leaves the graph, as through a
hook, would get none of the gradient that flows through its other outputs. And the weights behind an
output that the loss leaves out would get zeros, where eager gives them no gradient. Neither can
happen to a trunk with one such output, such as the logits that a model returns beside its loss.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import SymInt, Tensor
from torch.fx import Graph, GraphModule, Node

from treadle._bridge.internals import tracing_types
from treadle._compile import internals
from treadle._compile.dynamo_nodes import example_of, target_name
from treadle._compile.lowering.internals import only_logs

_SETS_GRAD_MODE = "_set_grad_enabled"
# These give nothing, and leave no state behind. Autocast's entry is a value until its exit.
_STATEMENTS = (operator.setitem.__name__, "_enter_autocast", "_exit_autocast", "_assert_scalar")
_TRANSFORMS = ("functorch", "dual_level", "nesting")


class Parts(NamedTuple):
    trunk: GraphModule  # It takes the graph's inputs.
    branches: GraphModule  # They take those too, and then the trunk's outputs.
    unused: set[int]  # The places of the inputs that need gradients, but not from the trunk.

    def joined(self, trunk: Callable[..., Any], branches: Callable[..., Any]) -> Callable[..., Any]:
        unused = self.unused

        def call(*inputs: Any) -> Any:
            given = (each.detach() if at in unused else each for at, each in enumerate(inputs))
            return branches(*inputs, *trunk(*given))

        return call


def needs_gradient(node: Node) -> bool:
    example = example_of(node)
    parts = example if isinstance(example, tuple | list) else [example]
    return any(isinstance(part, Tensor) and part.requires_grad for part in parts)


def has_branches(gm: GraphModule) -> bool:
    outputs = list(filter(needs_gradient, gm.graph.output_node().all_input_nodes))
    if len(outputs) <= 1:
        return False
    whole = internals.traced_graph()
    if whole is None or whole is gm.graph:
        return True
    # Under DistributedDataParallel, most outputs of a piece only lead to the next piece.
    ends = _outputs_reached(whole)
    reached = {ends.get(node.name) for node in outputs}
    return len(reached) > 1 or any(
        node.name in (ends.get(node.name) or [node.name]) for node in outputs
    )


def _outputs_reached(graph: Graph) -> dict[str, frozenset[str]]:
    """For each node, by name, the outputs from which it gets gradients."""
    ends: dict[str, frozenset[str]] = {}
    for node in filter(needs_gradient, reversed(graph.nodes)):
        each = ([node.name] if at.op == "output" else ends.get(at.name, ()) for at in node.users)
        ends[node.name] = frozenset().union(*each)
    return ends


def split(gm: GraphModule) -> Parts | None:
    """After the last node that leaves just one live tensor with a gradient, if any does."""
    inputs = gm.graph.find_nodes(op="placeholder")
    nodes = [node for node in gm.graph.nodes if node.op != "placeholder"]
    if (cut := _last_cut(nodes)) is None:
        return None
    count, handed_over = cut
    trunk = _graph_of(inputs, nodes[:count], handed_over)
    results: Any = nodes[-1].args[0]
    branches = _graph_of([*inputs, *handed_over], nodes[count:-1], results)
    copies = trunk.find_nodes(op="placeholder")
    unused = {at for at, node in enumerate(copies) if needs_gradient(node) and not node.users}
    parts = Parts(GraphModule(gm, trunk), GraphModule(gm, branches), unused)
    internals.inherit_sources(parts.trunk, gm)
    return parts


def _last_cut(nodes: Sequence[Node]) -> tuple[int, list[Node]] | None:
    """How many nodes come before it, and those of them that are read later."""
    last_readers = {source: node for node in nodes for source in node.all_input_nodes}
    live: dict[Node, None] = {}
    cut, tracks_gradients = None, True
    for count, node in enumerate(nodes[:-1], 1):
        if target_name(node) == _SETS_GRAD_MODE:
            tracks_gradients = bool(node.args[0])
        elif _may_leave_state(node):
            break
        for source in node.all_input_nodes:
            if last_readers[source] is node:
                live.pop(source, None)
        if node.users:
            live[node] = None
        if tracks_gradients and sum(map(needs_gradient, live)) == 1 and all(map(_can_leave, live)):
            cut = count, list(live)
    return cut


def _may_leave_state(node: Node) -> bool:
    if node.op == "get_attr" or only_logs(node) or target_name(node) in _STATEMENTS:
        return False
    path = f"{getattr(node.target, '__module__', '')}.{target_name(node)}"
    return example_of(node) is None or any(word in path for word in _TRANSFORMS)


def _can_leave(node: Node) -> bool:
    example = example_of(node)
    return isinstance(example, SymInt) or type(example) in tracing_types


def _graph_of(inputs: Sequence[Node], nodes: Sequence[Node], outputs: Sequence[Any]) -> Graph:
    graph = Graph()
    copies = {node: graph.placeholder(node.name) for node in inputs}
    for node in inputs:
        copies[node].meta.update(node.meta)
    for node in nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(torch.fx.map_arg(tuple(outputs), copies.__getitem__))
    return graph
