"""Rewrites a graph that needs no gradient as calls of Programs, with PyTorch's nodes between."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from treadle._compile import internals
from treadle._compile.builder import ELEMENTWISE, SCALAR, VIEWS
from treadle._compile.caches import Cache, find_caches
from treadle._compile.formulas import in_python
from treadle._compile.options import Options
from treadle._compile.partition import Partition
from treadle._compile.runner import REASON, graph_runner, partition_runner
from treadle._compile.schedule import Stage, schedule
from treadle._compile.simplify import remove_repeats
from treadle._compile.translation import Translations
from treadle._native import Error

# With fewer elements than this in all, elementwise work is over before a Program has started.
_FEW_ELEMENTS = 4096


def compile_inference(gm: GraphModule, options: Options) -> Callable[[list[Any]], Any]:
    """A function of the list of the graph's inputs."""
    remove_repeats(gm.graph)
    inputs = gm.graph.find_nodes(op="placeholder")
    lasting = {inputs[place] for place in internals.model_input_places()}
    # What the graph writes to is state, such as a cache of keys, and must not be packed.
    written = [inputs[place] for place in internals.written_input_places()]
    lasting -= set(written)
    translations = Translations(gm.graph, options, lasting)
    rewriter = _Rewriter(translations, find_caches(gm.graph, written))
    for node in inputs:
        rewriter.add_input(node)
    for stage in schedule(gm.graph, translations):
        reason = None
        if not stage.is_treadles or (reason := rewriter.add_program(stage)):
            for node in stage.nodes:
                rewriter.copy(node, reason)
    rewriter.copy(gm.graph.output_node())
    rewritten = GraphModule(gm, rewriter.graph)
    return internals.boxed(graph_runner(rewritten, gm))


def _too_little(partition: Partition, stage: Stage) -> str | None:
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

    def __init__(self, translations: Translations, caches: Mapping[Node, Cache]) -> None:
        self._caches = caches
        self.graph = Graph()
        self._translations = translations
        self._copies: dict[Node, Any] = {}

    def add_input(self, node: Node) -> None:
        self._copies[node] = self.graph.placeholder(node.name)

    def copy(self, node: Node, reason: str | None = None) -> Any:
        if node in self._copies:
            return self._copies[node]
        translations = self._translations
        if node in translations.sizes:
            copy = in_python(translations.sizes[node], self.graph, self._symbols())
        else:
            is_free = node in translations.done and translations.done[node].is_free
            copy = self.graph.node_copy(node, self.copy)
            copy.meta = {"nn_module_stack": node.meta.get("nn_module_stack")}
            if node.op == "call_function" and node.target is not operator.getitem:
                otherwise = "it is a view or a constant outside a program" if is_free else reason
                copy.meta[REASON] = translations.reasons.get(node, otherwise)
        self._copies[node] = copy
        return copy

    def add_program(self, stage: Stage) -> str | None:
        """Or returns the reason for leaving the stage to PyTorch."""
        partition = Partition(stage, self._translations, self._caches)
        if (reason := _too_little(partition, stage)) is not None:
            return reason
        try:
            run = partition_runner(partition)
        except Error as refusal:
            return str(refusal)
        tensors = map(self._argument, partition.inputs)
        sizes = (in_python(symbol, self.graph, self._symbols()) for symbol in partition.symbols)
        results = self.graph.call_function(run, (*tensors, *sizes))
        for place, node in enumerate(stage.results):
            self._copies[node] = self.graph.call_function(operator.getitem, (results, place))
        return None

    def _argument(self, node: Node) -> Any:
        if isinstance(node.meta["val"], Tensor):
            return self.copy(node)
        return self.graph.call_function(_as_tensor, (self.copy(node),))

    def _symbols(self) -> Mapping[str, Node]:
        symbols = self._translations.symbols
        return {name: self._copies[node] for name, node in symbols.items() if node in self._copies}


def _as_tensor(number: float) -> Tensor:
    return torch.as_tensor(number, dtype=torch.float32, device="cpu")
