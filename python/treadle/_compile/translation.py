"""Translates each node of a graph, or says why it is PyTorch's."""

import operator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from treadle._bridge.internals import tracing_types
from treadle._bridge.routing import is_dense_on_cpu
from treadle._compile import ops  # noqa: F401 - It fills TRANSLATORS.
from treadle._compile.builder import (
    ELEMENTWISE,
    TRANSLATORS,
    VIEWS,
    Builder,
    Step,
    Symbolic,
    Value,
    require,
)
from treadle._compile.exclusion import is_excluded
from treadle._compile.formulas import Formula, UnsupportedError, size_of
from treadle._compile.internals import all_arguments
from treadle._compile.options import Options

_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_ROUNDINGS = tuple(
    getattr(torch.ops.aten, name).default for name in ("floor", "ceil", "round", "trunc")
)


@dataclass
class Translation:
    steps: list[Step]
    result: Any  # A Value, or for a node of several results a list of the leading ones.
    is_free: bool
    strides: list[Formula] = field(default_factory=list)  # Of the result, if it leaves a Program.

    @property
    def needs(self) -> list[Node]:
        """The nodes whose results it reads. One that only lends its shape is not among them."""
        values = [value for step in self.steps for value in step.inputs]
        # A split into one part takes no step: the part is its input.
        values += self.result if isinstance(self.result, list) else []
        return [value.node for value in values if value is not None and value.node is not None]


class Translations:
    """Every node that computes is in one of `done`, `reasons` and `sizes`."""

    def __init__(self, graph: Graph, options: Options, lasting: set[Node]) -> None:
        self.done: dict[Node, Translation] = {}
        self.reasons: dict[Node, str] = {}
        self.sizes: dict[Node, Formula] = {}  # Numbers that follow from the symbols.
        self.symbols = _symbols(graph)
        self.lasting = lasting  # The inputs that are the model's own tensors.
        self.frozen = set(lasting) if options.freeze else set()
        self._options = options
        for node in graph.nodes:
            if node.op == "call_function":
                try:
                    self._translate(node)
                except UnsupportedError as reason:
                    self.reasons[node] = str(reason)
        for node in list(self.reasons):
            if _rounds_to_integer(node):
                self._leave_arithmetic_before(node)

    def _translate(self, node: Node) -> None:
        example = node.meta.get("val")
        if isinstance(example, torch.SymInt | torch.SymFloat):
            self.sizes[node] = Builder(self._options, self.symbols, None).formula(size_of(example))
            return
        if node.target is operator.getitem:
            self._translate_part(node)
            return
        require(not is_excluded(node), "its module is excluded")
        require(node.target in TRANSLATORS, "Treadle has no such operator")
        translator = TRANSLATORS[node.target]
        b = Builder(self._options, self.symbols, _described(example))

        def operand(source: Node) -> Any:
            given = source.meta.get("val")
            if not isinstance(given, (*_NUMBERS, int, float)):
                return _described(given, source)
            size = given if isinstance(given, int | float) else size_of(given)
            if isinstance(size, int | float):
                return size
            require(translator.takes_symbols, "one of its numbers varies from call to call")
            return Symbolic(source, size)

        arguments = map_arg(all_arguments(node), operand)
        result = translator.function(b, *arguments)
        if isinstance(result, Value):
            self._finish(node, b, result, translator.is_free)
        else:
            for user in node.users:
                place: Any = user.args[-1]
                is_made = user.target is operator.getitem and place in range(len(result))
                require(is_made, "its indices or statistics are used")
                self._check_result(user, b, result[place], translator.is_free)
            self.done[node] = Translation(b.steps, result, translator.is_free)
        self.frozen |= {value.node for value in b.frozen if value and value.node is not None}

    def _translate_part(self, node: Node) -> None:
        whole, index = node.args
        assert isinstance(whole, Node)
        require(whole in self.done, self.reasons.get(whole, "it takes a part of a list"))
        b = Builder(self._options, self.symbols, _described(node.meta["val"]))
        self._finish(node, b, self.done[whole].result[index], self.done[whole].is_free)

    def _finish(self, node: Node, b: Builder, value: Value, is_free: bool) -> None:
        strides = self._check_result(node, b, value, is_free)
        result = Value(value.dtype, b.result.shape, node)
        b.add_many("same" if value.shape == result.shape else "reshape", (), [value], [result])
        self.done[node] = Translation(b.steps, result, is_free, strides)

    def _check_result(self, node: Node, b: Builder, value: Value, is_free: bool) -> list[Formula]:
        """Returns the strides that later views rely on. A view never leaves a Program."""
        example = node.meta["val"]
        require(value.dtype is example.dtype, "its result has another type than its input")
        if is_free:
            return []
        require(size_of(example.storage_offset()) == 0, "it writes into a part of a tensor")
        return [b.formula(size_of(stride)) for stride in example.stride()]

    def _leave_arithmetic_before(self, node: Node) -> None:
        """Rounding turns an error in the last bit into a whole unit, as in T5's buckets."""
        pending = node.all_input_nodes
        while pending:
            source = pending.pop()
            steps = self.done[source].steps if source in self.done else []
            kinds = {step.kind for step in steps} - {"same"}
            if source in self.done and kinds <= set(VIEWS):
                pending += source.all_input_nodes
            elif kinds and kinds <= set(ELEMENTWISE):
                del self.done[source]
                self.reasons[source] = "its result is rounded to an integer"
                pending += source.all_input_nodes


def _described(example: Any, node: Node | None = None) -> Any:
    if isinstance(example, list | tuple):
        return [None if part is None else _described(part) for part in example]
    require(isinstance(example, Tensor), "an operand is not a tensor")
    require(type(example) in (Tensor, *tracing_types), "a tensor is of a subclass")
    require(is_dense_on_cpu(example), "a tensor is not a dense one on the CPU")
    return Value(example.dtype, tuple(map(size_of, example.shape)), node)


def _symbols(graph: Graph) -> dict[str, Node]:
    """Dynamo passes each symbol as an input of its own."""
    inputs = [(node.meta.get("val"), node) for node in graph.find_nodes(op="placeholder")]
    sizes = [(size_of(given), node) for given, node in inputs if isinstance(given, torch.SymInt)]
    return {str(size): node for size, node in sizes if getattr(size, "is_Symbol", False)}


def _rounds_to_integer(node: Node) -> bool:
    if node.target is torch.ops.aten._to_copy.default:
        return not node.meta["val"].dtype.is_floating_point
    return node.target in _ROUNDINGS
