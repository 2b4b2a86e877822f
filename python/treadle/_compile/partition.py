"""One of Treadle's stages, as plain data from which a Program is made for each choice of math."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node

from treadle import _native
from treadle._bridge import frozen
from treadle._bridge.internals import empty_strided
from treadle._bridge.moving import align_storage
from treadle._bridge.precision import DATA_TYPES, MATHS
from treadle._compile.builder import VIEWS, Start, Step, Switch, Value
from treadle._compile.formulas import Applied, Formula, formula, symbols_in
from treadle._compile.names import module_path
from treadle._compile.schedule import Stage, needs
from treadle._compile.translation import Translations
from treadle._native import Function, Math, Operation

# Where a value comes from: a node, and the type that PyTorch casts its result to, if any.
Source = tuple[Node, torch.dtype | None]


def _registry_mode(math: Math, key: bytes) -> tuple[object, ...]:
    return math, next((dtype for dtype in MATHS if MATHS[dtype] is math), torch.float32), key


class UnwatchedError(Exception):
    """A frozen weight cannot be kept packed for now, since a write to it could go unseen."""


def _packed(*request: Any) -> object:
    if (packed := frozen.packed(*request)) is None:
        raise UnwatchedError
    return packed


_HOST = _native.Host(
    frozen.entries, _registry_mode, _packed, align_storage, empty_strided, tuple(DATA_TYPES)
)


class Partition:
    """Its arguments are `inputs`, then `indices`, then `symbols`."""

    def __init__(self, stage: Stage, translations: Translations) -> None:
        self.nodes = _with_free_nodes(stage.nodes, translations)
        self.steps = [
            (step, module_path(node) or node.name)
            for node in self.nodes
            for step in translations.done[node].steps
        ]
        self.inputs: dict[Source, Value] = {}
        self.indices: dict[Source, Value] = {}
        made = set(self.nodes)
        for step, _ in self.steps:
            for value in step.inputs:
                if value and value.node is not None and (value.converted or value.node not in made):
                    kind = self.indices if value.dtype is torch.int64 else self.inputs
                    kind.setdefault(_source(value), value)
        self._results = [translations.done[node] for node in stage.results]
        self._frozen = [not cast and node in translations.frozen for node, cast in self.inputs]
        self._lasting = [not cast and node in translations.lasting for node, cast in self.inputs]
        symbols = (symbol for size in set(self._sizes()) for symbol in symbols_in(size))
        self.symbols = sorted(set(symbols), key=str)
        attributes = (each for step, _ in self.steps for each in step.attributes)
        self.switches = list(dict.fromkeys(a for a in attributes if isinstance(a, Switch)))

    def _sizes(self) -> list[Formula]:
        sizes = [stride for result in self._results for stride in result.strides]
        for step, _ in self.steps:
            values = [value for value in (*step.inputs, *step.outputs) if value is not None]
            sizes += [formula(size) for value in values for size in value.shape]
            sizes += [each.size for each in step.attributes if isinstance(each, Start)]
        return sizes

    def program(self, maths: Sequence[Math], *, packs: bool = True) -> _native.Program:
        """With one math for each of `switches`. Raises Error if an operator refuses its spec."""
        writer = _Writer(self, dict(zip(self.switches, maths, strict=True)))
        for value, is_frozen in zip(self.inputs.values(), self._frozen, strict=True):
            writer.add_input(value, is_frozen and packs)
        for step, label in self.steps:
            writer.add_step(step, label)
        for result in self._results:
            writer.add_output(result.result)
        strides = [[writer.size(stride) for stride in result.strides] for result in self._results]
        return _native.Program(writer.graph, strides, self._lasting, len(self.indices), _HOST)


class _Writer:
    """Spells steps out in the extension's graph, which knows sizes and values by their numbers."""

    def __init__(self, partition: Partition, maths: Mapping[Switch, Math]) -> None:
        self.graph = _native.Graph()
        self._maths = maths
        self._indices = list(partition.indices)
        self._sizes: dict[Formula, int] = {
            symbol: self.graph.symbol(place) for place, symbol in enumerate(partition.symbols)
        }
        self._values: dict[object, int] = {}
        self._own_memory: set[int] = set()  # Neither views, inputs, nor outputs already.

    def size(self, size: Formula) -> int:
        if size not in self._sizes:
            if isinstance(size, Applied):
                number = self.graph.apply(size[0], self.size(size.left), self.size(size.right))
            else:
                assert isinstance(size, int)
                number = self.graph.constant(size)
            self._sizes[size] = number
        return self._sizes[size]

    def add_input(self, value: Value, is_frozen: bool) -> None:
        self._values[_key(value)] = self.graph.add_input(*self._tensor(value), is_frozen)

    def add_step(self, step: Step, label: str) -> None:
        kind, attributes, inputs, outputs = step
        if kind == "embedding":
            attributes, inputs = (self._indices.index(_source(inputs[1])),), inputs[:1]
        operands = [-1 if value is None else self._values[_key(value)] for value in inputs]
        if kind == "same":
            self._values[_key(outputs[0])] = operands[0]
            return
        operation = getattr(Operation, kind)(*map(self._attribute, attributes))
        results = [self.graph.add_value(*self._tensor(value)) for value in outputs]
        self.graph.add_node(operation, operands, results, label)
        self._values.update(zip(map(_key, outputs), results, strict=True))
        if kind not in VIEWS:
            self._own_memory.update(results)

    def add_output(self, value: Value) -> None:
        if self._values[_key(value)] not in self._own_memory:
            copy = Value(value.dtype, value.shape)
            self.add_step(Step("function", (Function.copy,), (value,), (copy,)), "output")
            value = copy
        self._own_memory.remove(number := self._values[_key(value)])
        self.graph.add_output(number)

    def _tensor(self, value: Value) -> tuple[_native.DataType, list[int]]:
        return DATA_TYPES[value.dtype], [self.size(formula(size)) for size in value.shape]

    def _attribute(self, attribute: Any) -> Any:
        if isinstance(attribute, Switch):
            return self._maths[attribute]
        return self.size(attribute.size) if isinstance(attribute, Start) else attribute


def _source(value: Any) -> Source:
    return value.node, value.dtype if value.converted else None


def _key(value: Value) -> object:
    return value if value.node is None else _source(value)


def _with_free_nodes(nodes: Sequence[Node], translations: Translations) -> list[Node]:
    """Each node comes after the views and constants that it needs."""
    ordered: dict[Node, None] = {}

    def visit(node: Node) -> None:
        for source in needs(node, translations):
            translation = translations.done.get(source)
            if translation is not None and translation.is_free and source not in ordered:
                visit(source)
        ordered[node] = None

    for node in nodes:
        visit(node)
    return list(ordered)
