"""Rewrites a graph as calls of Programs, with PyTorch's nodes between."""

import functools
import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from treadle._compile import internals, layouts
from treadle._compile.builder import ELEMENTWISE, SCALAR, VIEWS
from treadle._compile.formulas import formula, in_python, size_of
from treadle._compile.kv_cache import KvCache, find_kv_caches
from treadle._compile.marks import is_image
from treadle._compile.options import Options
from treadle._compile.partition import Partition
from treadle._compile.runner import REASON, graph_runner, partition_runner
from treadle._compile.schedule import Stage, schedule
from treadle._compile.simplify import remove_repeats
from treadle._compile.translation import Translations
from treadle._native import Error

# With fewer elements than this in all, elementwise work is over before a Program has started.
_FEW_ELEMENTS = 4096

Compiled = Callable[[list[Any]], Any]  # A function of the list of a graph's inputs.


def compile_inference(gm: GraphModule, options: Options) -> Compiled:
    remove_repeats(gm.graph)
    inputs = gm.graph.find_nodes(op="placeholder")
    written = [inputs[place] for place in internals.written_input_places()]
    translations = Translations(gm.graph, options, model_tensors_of(gm.graph))
    rewriter = _Rewriter(translations, find_kv_caches(gm.graph, written))
    rewriter.add_inputs(inputs)
    return rewriter.finish(gm, schedule(gm.graph, translations))


def compile_forward(
    gm: GraphModule, options: Options, model_tensors: set[Node], visible: int
) -> Compiled:
    """The outputs after the `visible` ones are saved for the backward graph."""
    remove_repeats(gm.graph)
    translations = Translations(gm.graph, options, model_tensors)
    rewriter = _Rewriter(translations, {})
    rewriter.add_inputs(gm.graph.find_nodes(op="placeholder"))
    return rewriter.finish(gm, schedule(gm.graph, translations), visible)


def compile_backward(gm: GraphModule, options: Options, model_tensors: set[Node]) -> Compiled:
    """It empties the list of its inputs, so that each is freed after its last use."""
    remove_repeats(gm.graph)
    inputs = gm.graph.find_nodes(op="placeholder")
    translations = Translations(gm.graph, options, model_tensors)
    rewriter = _Rewriter(translations, {})
    rewriter.add_boxed_inputs(inputs)
    stages = schedule(gm.graph, translations, freed=set(inputs) - model_tensors)
    run = rewriter.finish(gm, stages)
    return lambda inputs: run([inputs])


def model_tensors_of(graph: Graph) -> set[Node]:
    """The model's own tensors. What the graph writes to is state, and must not be packed."""
    inputs = graph.find_nodes(op="placeholder")
    places = set(internals.model_input_places()) - set(internals.written_input_places())
    return {inputs[place] for place in places}


def _why_not_worth_a_program(partition: Partition, stage: Stage) -> str | None:
    if any(node.target is torch.ops.aten.embedding.default for node in stage.nodes):
        return None
    kinds = partition.kinds - {*VIEWS}
    if not kinds:
        return "it only copies"
    if kinds <= {*ELEMENTWISE, *SCALAR, "concat"}:
        examples = [node.meta["val"] for node in stage.nodes]
        sizes = [internals.hint(each.numel()) for each in examples if isinstance(each, Tensor)]
        if sum(sizes) < _FEW_ELEMENTS:
            return "it is too little work for a program"
    if kinds <= {*SCALAR, "concat"} and kinds != {"concat"}:
        return "it has no work for the vector kernels"
    return None


class _Rewriter:
    """Builds a new graph. It copies a node of the old one when something first needs it."""

    def __init__(self, translations: Translations, caches: Mapping[Node, KvCache]) -> None:
        self._caches = caches
        self._graph = Graph()
        self._translations = translations
        self._copies: dict[Node, Any] = {}
        self._images: dict[Node, Node] = {}  # These may have other strides than were traced.

    def add_inputs(self, nodes: Collection[Node]) -> None:
        for node in nodes:
            self._define(node, self._graph.placeholder(node.name))

    def add_boxed_inputs(self, nodes: Collection[Node]) -> None:
        """They come as one list, which the graph empties."""
        given = self._graph.placeholder("inputs")
        for place, node in enumerate(nodes):
            self._define(node, self._graph.call_function(operator.getitem, (given, place)))
        self._graph.call_method("clear", (given,))

    def finish(self, gm: GraphModule, stages: list[Stage], visible: int | None = None) -> Compiled:
        output = gm.graph.output_node()
        results: Any = output.args[0]
        saved = [] if visible is None else results[visible:]
        shown = set(results[:visible])
        for stage in stages:
            reason = None
            if not stage.in_treadle or (reason := self._add_program(stage, shown)):
                for node in stage.nodes:
                    self._copy(node, reason)
        copies = map(self._copy, results[:visible])
        self._graph.output((*copies, *map(self._in_any_layout, saved)))
        return internals.boxed(graph_runner(GraphModule(gm, self._graph)))

    def _define(self, node: Node, copy: Node) -> None:
        (self._images if is_image(node) else self._copies)[node] = copy

    def _in_any_layout(self, node: Node) -> Any:
        return self._images.get(node) or self._copy(node)

    def _copy(self, node: Node, reason: str | None = None) -> Any:
        if not isinstance(node, Node):
            return node
        if node in self._copies:
            return self._copies[node]
        translations = self._translations
        if node in self._images:
            order = layouts.order_of(node.meta["val"])
            copy = self._graph.call_function(layouts.in_order, (self._images[node], order))
        elif node in translations.sizes:
            copy = in_python(translations.sizes[node], self._graph, self._symbols())
        else:
            is_free = node in translations.done and translations.done[node].is_free
            copy = self._graph.node_copy(node, self._copy)
            copy.meta = {"nn_module_stack": node.meta.get("nn_module_stack")}
            if node.op == "call_function" and node.target is not operator.getitem:
                otherwise = "it is a view or a constant outside a program" if is_free else reason
                copy.meta[REASON] = translations.reasons.get(node, otherwise)
        self._copies[node] = copy
        return copy

    def _add_program(self, stage: Stage, shown: Collection[Node]) -> str | None:
        """Or returns the reason for leaving the stage to PyTorch."""
        translations = self._translations
        images = {
            node
            for node in stage.results
            if is_image(node) and not _is_read_by_pytorch(node, translations, shown)
        }
        partition = Partition(stage, translations, self._caches, images)
        if (reason := _why_not_worth_a_program(partition, stage)) is not None:
            return reason
        stand_in = functools.cache(lambda: _Rewriter(translations, {})._in_pytorch(partition))
        try:
            run = partition_runner(partition, stand_in)
        except Error as refusal:
            return str(refusal)
        tensors = map(self._in_any_layout, partition.inputs)
        sizes = (in_python(symbol, self._graph, self._symbols()) for symbol in partition.symbols)
        results = self._graph.call_function(run, (*tensors, *sizes))
        for place, node in enumerate(stage.results):
            self._define(node, self._graph.call_function(operator.getitem, (results, place)))
        return None

    def _in_pytorch(self, partition: Partition) -> GraphModule:
        """The partition's nodes, on its Program's arguments."""
        self.add_inputs(partition.inputs)
        for place, symbol in enumerate(partition.symbols):
            size = self._graph.placeholder(f"symbol_{place}")
            if isinstance(symbol, str):
                self._copies[self._translations.symbols[symbol]] = size
        for node in partition.nodes:
            for source in node.all_input_nodes:
                if source not in self._copies and source not in self._images:
                    self._copies[source] = self._like(source.meta["val"])
            self._copy(node)
        self._graph.output(tuple(map(self._copy, partition.results)))
        return GraphModule({}, self._graph)

    def _like(self, example: Any) -> Any:
        """A size, or a tensor that only lends its shape."""
        if not isinstance(example, Tensor):
            size = example if isinstance(example, float) else formula(size_of(example))
            return in_python(size, self._graph, self._symbols())
        shape = [self._like(size) for size in example.shape]
        kind: dict[str, Any] = {"dtype": example.dtype, "device": example.device}
        order = layouts.order_of(example)
        return self._graph.call_function(torch.empty_permuted, (shape, order), kind)

    def _symbols(self) -> Mapping[str, Node]:
        symbols = self._translations.symbols
        return {name: self._copies[node] for name, node in symbols.items() if node in self._copies}


def _is_read_by_pytorch(node: Node, translations: Translations, shown: Collection[Node]) -> bool:
    return node in shown or any(
        user in translations.reasons
        or (
            user in translations.done
            and translations.done[user].is_free
            and _is_read_by_pytorch(user, translations, shown)
        )
        for user in node.users
    )
