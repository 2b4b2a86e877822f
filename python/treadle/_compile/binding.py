"""Has a graph fetch its model's tensors from their tables, and not each by its whole path."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from torch.fx import GraphModule

from treadle._compile.structure import Structure

Runner = Callable[[Any], Any]  # A function of the sequence of a graph's inputs.


def bind_tensors(
    gm: GraphModule, run: Runner, expressions: Sequence[str], structure: Structure
) -> tuple[Callable[..., Any], list[int]]:
    """As `fetching_tensors`, and takes those inputs out of Dynamo's `gm`."""
    call, located = fetching_tensors(run, expressions, structure)
    inputs = gm.graph.find_nodes(op="placeholder")
    for place in located:
        with gm.graph.inserting_after(inputs[-1]):
            inputs[place].replace_all_uses_with(gm.graph.create_node("get_attr", "bound"))
    for place in located:
        gm.graph.erase_node(inputs[place])
    return call, located


def fetching_tensors(
    run: Runner,
    expressions: Sequence[str],
    structure: Structure,
    scope: dict[str, Any] | None = None,
) -> tuple[Callable[..., Any], list[int]]:
    """`run` as a function of the other inputs, and the places of those that it fetches."""
    located, fetch = structure.locate_tensors(expressions, scope)
    if not located or len(expressions) < 2:
        return lambda *given: run(given), []
    places = [*located, *sorted(set(range(len(expressions))).difference(located))]
    in_order = operator.itemgetter(*sorted(range(len(places)), key=places.__getitem__))

    def call(*rest: Any) -> Any:
        return run(in_order((*fetch(), *rest)))

    return call, located
