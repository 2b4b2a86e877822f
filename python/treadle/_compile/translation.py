"""Tries each node of a graph on a builder of its own, or says why it is PyTorch's."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from treadle._bridge.internals import tracing_types
from treadle._bridge.precision import MATHS
from treadle._bridge.routing import is_dense_on_cpu
from treadle._compile.builder import ELEMENTWISE, VIEWS, Builder, MathRequest
from treadle._compile.errors import UnsupportedError, require
from treadle._compile.exclusion import is_excluded
from treadle._compile.formulas import Formula, size_of
from treadle._compile.internals import all_arguments, hint
from treadle._compile.marks import is_trained
from treadle._compile.module_paths import module_path
from treadle._compile.ops.elementwise import scalar_function  # Its package fills the tables.
from treadle._compile.options import Options
from treadle._compile.registry import INTEGER_TRANSLATORS, TRANSLATORS, operator_named
from treadle._compile.values import INTEGER_TYPES, Symbolic, Value
from treadle._native import Error

_NUMBERS = {torch.SymInt: torch.int64, torch.SymFloat: torch.float32, torch.SymBool: torch.bool}
_ROUNDINGS = tuple(map(operator_named, ("floor", "ceil", "round", "trunc")))
# The scalar operators take about 1 ns more for each element than PyTorch's. Past this many, that
# outweighs the cost of ending a Program for them.
_MOST_SCALAR_ELEMENTS = 1 << 16
# In float32 and with no `alpha`, these give eager's bits.
_EXACT = {
    operator_named(name)
    for names in (
        ("add.Tensor", "sub.Tensor", "mul.Tensor", "div.Tensor", "neg", "abs", "clamp"),
        ("maximum", "minimum", "where.self"),
    )
    for name in names
}


class Translation(NamedTuple):
    """How to add a node to a builder, and what a trial of that asked for."""

    build: Callable[[Builder], None]
    result: Any  # It describes a Value, or a list of them.
    is_free: bool
    strides: list[Formula]  # Of the result, if it leaves a Program.
    inputs: dict[Node, Value]  # A node that only lends its shape is not among them.
    symbols: list[Formula]
    math_requests: list[MathRequest]
    kinds: set[str]


class Translations:
    """Every node that computes is in one of `done`, `reasons` and `sizes`."""

    def __init__(self, graph: Graph, options: Options, model_tensors: set[Node]) -> None:
        self.done: dict[Node, Translation] = {}
        self.reasons: dict[Node, str] = {}
        self.sizes: dict[Node, Formula] = {}  # Numbers that follow from the symbols.
        self.symbols = _symbols(graph)
        self.model_tensors = model_tensors  # The inputs that are the model's own tensors.
        self.frozen = {node for node in model_tensors if options.freeze and not is_trained(node)}
        self.options = options
        for node in graph.nodes:
            if node.op == "call_function":
                try:
                    self._translate(node)
                except (UnsupportedError, Error) as reason:
                    self.reasons[node] = str(reason)
        for node in filter(_rounds_to_integer, graph.nodes):
            self._match_eager_before(node)

    def _builder(self) -> Builder:
        return Builder(self.options, self.symbols, lambda request: MATHS[request.dtype])

    def _translate(self, node: Node) -> None:
        example = node.meta.get("val")
        if isinstance(example, torch.SymInt | torch.SymFloat):
            self.sizes[node] = self._builder().formula(size_of(example))
            return
        if node.target is operator.getitem:
            self._translate_part(node)
            return
        require(not is_excluded(node), "its module is excluded")
        translator = TRANSLATORS.get(node.target)
        if getattr(example, "dtype", None) in INTEGER_TYPES:
            translator = INTEGER_TRANSLATORS.get(node.target, translator)
        if translator is None:
            raise UnsupportedError("Treadle has no such operator")
        function, takes_symbols, is_free = translator
        arguments = map_arg(all_arguments(node), lambda source: _operand(source, takes_symbols))
        self._try(node, self._builder(), lambda b: function(b, *arguments), is_free)

    def _translate_part(self, node: Node) -> None:
        whole, index = node.args
        assert isinstance(whole, Node)
        require(whole in self.done, self.reasons.get(whole, "it takes a part of a list"))
        assert isinstance(index, int)
        trial, done = self._builder(), self.done[whole]
        trial.parts[whole] = [part and Value(part.dtype, part.shape, whole) for part in done.result]
        self._try(node, trial, lambda b: b.parts[whole][index], done.is_free)

    def _try(
        self, node: Node, trial: Builder, translate: Callable[[Builder], Any], is_free: bool
    ) -> None:
        described, label = _described(node.meta.get("val")), module_path(node) or node.name

        def build(b: Builder) -> None:
            b.begin(described, label)
            b.uses_extra_results = isinstance(described, list) and any(
                user.args[-1] != 0 for user in node.users
            )
            result = translate(b)
            if isinstance(result, Value):
                _check_type(result, described)
                b.check(described, integers=True)
                b.tensors[node] = b.expr(b.reshape(result, described.shape))
            else:
                b.parts[node] = result

        build(trial)
        if trial.has_scalar_work and not is_free and _is_large(node, trial):
            raise UnsupportedError("PyTorch is faster on so many elements")
        strides = [] if node in trial.parts else _strides(node, trial, is_free)
        for user in node.users if node in trial.parts else ():
            place: Any = user.args[-1]
            is_made = user.target is operator.getitem and place in range(len(trial.parts[node]))
            require(is_made, "its indices or statistics are used")
            part = trial.parts[node][place]
            require(part is not None, "a result that it does not make is used")
            _check_type(part, described[place])
            trial.check(part, integers=True)
            trial.expr(part)  # A split into one part adds no node: the part is its input.
            _strides(user, trial, is_free)
        asked = trial.inputs, trial.symbols, trial.math_requests, trial.kinds
        self.done[node] = Translation(build, described, is_free, strides, *asked)
        self.frozen |= {value.node for value in trial.frozen if value and value.node is not None}

    def _match_eager_before(self, rounding: Node) -> None:
        """Rounding turns an error in the last bit into a whole unit, as in T5's buckets."""
        pending, seen = rounding.all_input_nodes, set()
        while pending:
            node = pending.pop()
            done = self.done.get(node)
            if node in seen or done is None or getattr(done.result, "dtype", None) in INTEGER_TYPES:
                continue
            seen.add(node)
            if not done.kinds <= {*VIEWS, *ELEMENTWISE, "scalar"}:
                continue
            pending += node.all_input_nodes
            if done.is_free or done.kinds <= {*VIEWS}:
                continue
            if rounding not in self.done or not self._make_exact(node):
                del self.done[node]
                self.reasons[node] = "its result is rounded to an integer"

    def _make_exact(self, node: Node) -> bool:
        if node.target is torch.ops.aten._to_copy.default:
            return True
        if node.meta["val"].dtype is not torch.float32:
            return False
        if node.target is torch.ops.aten.log.default:
            x = _operand(node.all_input_nodes[0], False)
            try:
                self._try(node, self._builder(), lambda b: scalar_function(b, "log", x), False)
            except UnsupportedError:
                return False
            return True
        return node.target in _EXACT and "alpha" not in node.kwargs


def _is_large(node: Node, trial: Builder) -> bool:
    """In the call that is being compiled, which decides only who does the work."""
    if node.target is torch.ops.aten.embedding.default:  # It copies whole rows.
        return False
    largest = node.all_input_nodes[0] if "fold" in trial.kinds else node
    return hint(largest.meta["val"].numel()) > _MOST_SCALAR_ELEMENTS


def _check_type(result: Value, described: Value) -> None:
    require(result.dtype is described.dtype, "its result has another type than its input")


def _strides(node: Node, b: Builder, is_free: bool) -> list[Formula]:
    """Those that later views rely on. A view never leaves a Program."""
    if is_free:
        return []
    example = node.meta["val"]
    require(size_of(example.storage_offset()) == 0, "it writes into a part of a tensor")
    strides = [b.formula(size_of(stride)) for stride in example.stride()]
    for stride in strides:
        b.number_of(stride)
    return strides


def _operand(source: Node, takes_symbols: bool) -> Any:
    given = source.meta.get("val")
    if not isinstance(given, (*_NUMBERS, int, float)):
        return _described(given, source)
    size = given if isinstance(given, int | float) else size_of(given)
    if isinstance(size, int | float):
        return size
    require(takes_symbols, "one of its numbers varies from call to call")
    return Symbolic(source, size, _NUMBERS[type(given)])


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
