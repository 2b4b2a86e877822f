"""Has a graph fetch its model's tensors from their tables, and not each by its whole path."""

import operator
from collections.abc import Callable
from typing import Any

from torch.fx import GraphModule

from treadle._compile import internals
from treadle._compile.structure import Structure

Runner = Callable[[Any], Any]  # A function of the sequence of a graph's inputs.


def bind_tensors(gm: GraphModule, run: Runner, structure: Structure) -> Callable[..., Any]:
    """Takes those inputs out of Dynamo's `gm`, and returns `run` as a function of the rest."""
    inputs = gm.graph.find_nodes(op="placeholder")
    located, fetch = structure.locate_tensors(internals.input_expressions(gm, structure.marker))
    if not located or len(inputs) < 2:
        return lambda *given: run(given)
    with gm.graph.inserting_after(inputs[-1]):
        for place in located:
            inputs[place].replace_all_uses_with(gm.graph.create_node("get_attr", "bound"))
    for place in located:
        gm.graph.erase_node(inputs[place])

    places = [*located, *(place for place in range(len(inputs)) if place not in located)]
    in_order = operator.itemgetter(*sorted(range(len(places)), key=places.__getitem__))

    def call(*rest: Any) -> Any:
        return run(in_order((*fetch(), *rest)))

    return call
