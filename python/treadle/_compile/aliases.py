"""Finds the graphs whose results AOTAutograd would not give back as views of their inputs."""

from typing import Any

from torch.fx import Graph

from treadle._compile import internals
from treadle._compile.formulas import UnsupportedError
from treadle._compile.strides import placement
from treadle._torch.internals import tracing_types
from treadle._torch.routing import is_dense_on_cpu


def check_views_of_written_inputs(recorded: Graph, traced: Graph) -> None:
    """Raises UnsupportedError if Dynamo's `recorded` graph has to run as it is.

    AOTAutograd rebuilds such a view on the input, but with the strides of the input's new value.
    If the input needs a gradient, it returns a part from `unbind` or `split` as a copy.
    """
    written = internals.written_input_places()
    if not written or not (viewed := _viewed_inputs(recorded)):
        return
    inputs = traced.find_nodes(op="placeholder")
    # Inputs that share memory are merged, which moves the places.
    has_same_places = len(inputs) == len(recorded.find_nodes(op="placeholder"))
    outputs: Any = traced.output_node().args[0]
    for place, new in zip(written, outputs, strict=False):
        if place in viewed or not has_same_places:
            moves = placement(new.meta["val"]) != placement(inputs[place].meta["val"])
            if moves or any(each.requires_grad for each in viewed.values()):
                raise UnsupportedError("it returns a view of an input that it writes to")


def _viewed_inputs(graph: Graph) -> dict[int, Any]:
    """By their places."""
    inputs = [node.meta.get("example_value") for node in graph.find_nodes(op="placeholder")]
    results = [node.meta.get("example_value") for node in graph.output_node().all_input_nodes]
    return {
        place: input
        for result in filter(_has_storage, results)
        for place, input in enumerate(inputs)
        if _has_storage(input) and _is_view(result, input)
    }


def _has_storage(example: Any) -> bool:
    return type(example) in tracing_types and is_dense_on_cpu(example)


def _is_view(result: Any, input: Any) -> bool:
    return result is not input and result.untyped_storage() is input.untyped_storage()
