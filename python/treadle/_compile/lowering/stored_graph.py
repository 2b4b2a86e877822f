"""A traced inference graph as bytes, from which another process makes the same Programs."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import SymBool, SymFloat, SymInt, Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate, map_arg

from treadle._bridge.internals import tracing_types
from treadle._bridge.routing import is_dense_on_cpu
from treadle._compile import internals
from treadle._compile.binding import Runner
from treadle._compile.errors import require
from treadle._compile.lowering.internals import Fakes, empty_graph_module, hint_of, known_symbols
from treadle._compile.module_paths import module_expression
from treadle._compile.options import Options
from treadle._compile.programs import compile_inference
from treadle._compile.registry import operator_named
from treadle._compile.runner import without_autocast
from treadle._compile.simplify import KNOWN_NAMESPACES


@dataclass(frozen=True)
class _Result:
    place: int  # Of its node in the graph.


@dataclass(frozen=True)
class _Number:
    kind: type
    expression: Any
    hint: Any


@dataclass(frozen=True)
class _Layout:
    dtype: torch.dtype
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    offset: Any


class _Node(NamedTuple):
    op: str
    name: str
    target: Any  # An operator is its name, and a constant is the tensor itself.
    arguments: Any
    meta: dict[str, Any]


class _Graph(NamedTuple):
    nodes: list[_Node]
    symbols: Any
    model_places: list[int]
    written_places: list[int]
    returned_places: dict[int, int]
    is_autocast: bool


def store(gm: GraphModule) -> bytes:
    """The graph that is being compiled. Raises UnsupportedError if it cannot be stored."""
    results: dict[Node, Any] = {node: _Result(place) for place, node in enumerate(gm.graph.nodes)}
    descriptions: dict[int, Any] = {}  # Repeated layers share their examples.

    def describe(example: Any) -> Any:
        if id(example) not in descriptions:
            descriptions[id(example)] = _described(example)
        return descriptions[id(example)]

    nodes = []
    for node in results:
        arguments = map_arg((node.args, node.kwargs), results.__getitem__)
        meta = {"val": map_aggregate(node.meta.get("val"), describe)}
        meta["custom"] = dict.fromkeys(node.meta.get("custom", ()), True)
        meta["nn_module_stack"] = {"": (module_expression(node), None)}
        nodes.append(_Node(node.op, node.name, _target(gm, node), arguments, meta))
    inputs = [node.meta.get("val") for node in gm.graph.find_nodes(op="placeholder")]
    places = internals.model_input_places(), internals.written_input_places()
    symbols = known_symbols(inputs)
    return pickle.dumps(
        _Graph(
            nodes,
            symbols,
            *places,
            internals.returned_input_places(),
            torch.is_autocast_enabled("cpu"),
        )
    )


def _target(gm: GraphModule, node: Node) -> Any:
    target: Any = node.target
    if node.op == "get_attr":
        require(type(constant := getattr(gm, target)) is Tensor, "it has a graph inside it")
        return constant
    if internals.is_operator(node):
        require(target.namespace in KNOWN_NAMESPACES, f"{target} is another library's operator")
        return target.name()
    return target


def _described(example: Any) -> Any:
    if isinstance(example, SymInt | SymFloat | SymBool):
        require(hint_of(example) is not None, "one of its sizes depends on the data")
        return _Number(type(example), internals.expression_of(example), hint_of(example))
    if not isinstance(example, Tensor):
        return example
    is_plain = type(example) in (Tensor, *tracing_types) and is_dense_on_cpu(example)
    require(is_plain, "one of its tensors is not a dense one on the CPU")
    shape, strides = (tuple(map(_described, each)) for each in (example.shape, example.stride()))
    return _Layout(example.dtype, shape, strides, _described(example.storage_offset()))


def restore(data: bytes, options: Options) -> Runner:
    stored: _Graph = pickle.loads(data)
    gm = _rebuilt(stored)
    with internals.with_input_places(stored.model_places, stored.written_places):
        run: Runner = compile_inference(gm, options)
    if stored.is_autocast:
        run = without_autocast(run)
    return (
        _writing_back(run, stored.written_places, stored.returned_places)
        if stored.written_places
        else run
    )


def _rebuilt(stored: _Graph) -> GraphModule:
    gm, fakes = empty_graph_module(), Fakes(stored.symbols)
    examples: dict[object, Any] = {}

    def example(described: Any) -> Any:
        if isinstance(described, _Number):
            return fakes.number(described.kind, described.expression, described.hint)
        if not isinstance(described, _Layout):
            return described
        if described not in examples:
            sizes = map_aggregate((described.shape, described.strides, described.offset), example)
            examples[described] = fakes.tensor(described.dtype, *sizes)
        return examples[described]

    def argument(given: Any) -> Any:
        return made[given.place] if isinstance(given, _Result) else given

    made: list[Node] = []
    for op, name, target, arguments, meta in stored.nodes:
        if op == "get_attr":
            gm.register_buffer(name, target)
            target = name
        elif op == "call_function" and isinstance(target, str):
            target = operator_named(target)
        args, kwargs = map_aggregate(arguments, argument)
        made.append(gm.graph.create_node(op, target, args, kwargs, name))
        made[-1].meta.update(meta, val=map_aggregate(meta["val"], example))
    return gm


def _writing_back(run: Runner, places: Sequence[int], returned: dict[int, int]) -> Runner:
    """The graph's first results are the new values of the inputs that the model writes to."""

    def call(inputs: Sequence[Any]) -> Any:
        results = run(inputs)
        for place, value in zip(places, results, strict=False):
            inputs[place].copy_(value)
        rest = enumerate(results[len(places) :])
        return [inputs[returned[at]] if at in returned else result for at, result in rest]

    return call
