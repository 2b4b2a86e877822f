"""Reads and changes the nodes of Dynamo's graph, before it is traced into operators."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from torch.fx import GraphModule, Node

# The targets of `x[i] = y`, `x += y` and the like.
ASSIGNMENTS = {operator.setitem} | {
    getattr(operator, f"i{name}")
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
}


def example_of(node: Node) -> Any:
    """The fake tensor, number or tuple that Dynamo got from it, or None."""
    return node.meta.get("example_value")


def target_name(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


def enters_dual_level(gm: GraphModule) -> bool:
    """Whether the graph itself starts forward-mode AD, which `in_transform` cannot tell."""
    return any("enter_dual_level" in str(node.target) for node in gm.graph.nodes)


def retarget(gm: GraphModule, nodes: Sequence[Node], target: Callable[..., Any]) -> None:
    for node in nodes:
        node.target = target
    if nodes:
        gm.recompile()
