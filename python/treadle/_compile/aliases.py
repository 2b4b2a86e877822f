"""Finds the graphs in which AOTAutograd would get a write to shared memory wrong."""

from typing import Any

from torch.fx import Graph, Node

from treadle._bridge.internals import tracing_types
from treadle._bridge.routing import is_dense_on_cpu
from treadle._compile import internals
from treadle._compile.dynamo_nodes import ASSIGNMENTS, example_of, target_name
from treadle._compile.errors import UnsupportedError
from treadle._compile.strides import placement

_EXPANSIONS = ("expand", "expand_as", "broadcast_to")


def check_writes_through_expansions(recorded: Graph) -> None:
    """Raises UnsupportedError if Dynamo's graph has one.

    AOTAutograd adds the change to the old values, so a NaN or an infinity is never overwritten.
    """
    for node in filter(_writes, recorded.nodes):
        view = node.all_input_nodes[0]
        while view.all_input_nodes and _share_memory(view, view.all_input_nodes[0]):
            if target_name(view) in _EXPANSIONS:
                raise UnsupportedError("it writes to an expanded tensor")
            view = view.all_input_nodes[0]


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
    """Their examples, by their places."""
    results = graph.output_node().all_input_nodes
    return {
        place: example_of(input)
        for place, input in enumerate(graph.find_nodes(op="placeholder"))
        for result in results
        if example_of(result) is not example_of(input) and _share_memory(result, input)
    }


def _writes(node: Node) -> bool:
    is_in_place = node.target in ASSIGNMENTS or target_name(node).endswith("_")
    return is_in_place and bool(node.all_input_nodes)


def _share_memory(first: Node, second: Node) -> bool:
    storage = _storage(first)
    return storage is not None and storage is _storage(second)


def _storage(node: Node) -> object:
    example = example_of(node)
    if isinstance(example, tuple | list) and example:  # The parts of a split have the same.
        example = example[0]
    is_plain = type(example) in tracing_types and is_dense_on_cpu(example)
    return example.untyped_storage() if is_plain else None
