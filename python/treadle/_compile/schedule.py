"""Sorts a graph's nodes into stages that PyTorch and Treadle take in turns, in linear time.

PyTorch's nodes run as early as they can and Treadle's as late, so that few Programs result.
Views and constants are in no stage: whoever needs one makes it. So a Program returns only whole
tensors, and aliases are PyTorch's own.

A Program holds all of its inputs and outputs while it runs. So a backward graph keeps its order,
and a large one is cut into several, between which it frees what was saved for it.
"""

import operator
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.fx import Graph, Node

from treadle._compile.internals import hint
from treadle._compile.simplify import is_pure
from treadle._compile.translation import Translations

_PAD = torch.ops.aten.constant_pad_nd.default
_MOST_PIECES = 16
_LEAST_FREED_BYTES = 4 << 20


@dataclass
class Stage:
    in_treadle: bool
    nodes: list[Node] = field(default_factory=list)
    results: list[Node] = field(default_factory=list)  # Those that a later stage reads.


def schedule(
    graph: Graph, translations: Translations, freed: Collection[Node] | None = None
) -> list[Stage]:
    """Even stages are PyTorch's. The graph's inputs and its output node are in none.

    A backward graph names the inputs that are `freed` after their last use.
    """
    sources = _sources(graph, translations)
    cuts = None if freed is None else _cuts(sources, translations, freed)
    numbers = _earliest(sources, translations, cuts)
    output = graph.output_node()
    numbers[output] = 2 * (max(numbers.values()) // 2 + 1)
    readers: dict[Node, list[Node]] = {node: [] for node in sources}
    for node, needed in sources.items():
        for source in needed:
            readers[source].append(node)
    if freed is None:
        _postpone(numbers, readers, translations)

    stages = [Stage(number % 2 == 1) for number in range(numbers[output] + 1)]
    for node in sources:
        if node.op not in ("placeholder", "output") and (
            readers[node] or _has_effect(node, translations)
        ):
            stage = stages[numbers[node]]
            stage.nodes.append(node)
            if any(numbers[reader] != numbers[node] for reader in readers[node]):
                stage.results.append(node)
    return [stage for stage in stages if stage.nodes]


def _sources(graph: Graph, translations: Translations) -> dict[Node, set[Node]]:
    """For each node that has a stage, in order, those that it reads, perhaps through views."""
    sources: dict[Node, set[Node]] = {}
    # What lies behind each free node: when Treadle makes it, and when PyTorch does.
    behind: dict[bool, dict[Node, set[Node]]] = {True: {}, False: {}}

    def resolved(nodes: Iterable[Node], by_treadle: bool) -> set[Node]:
        return {each for node in nodes for each in behind[by_treadle].get(node, (node,))}

    for node in graph.nodes:
        translation = translations.done.get(node)
        if node in translations.sizes:
            behind[True][node] = behind[False][node] = set()
        elif translation is None:
            sources[node] = resolved(node.all_input_nodes, False)
        elif translation.is_free:
            behind[True][node] = resolved(translation.inputs, True)
            behind[False][node] = resolved(node.all_input_nodes, False)
        else:
            sources[node] = resolved(translation.inputs, True)
    return sources


def _has_effect(node: Node, translations: Translations) -> bool:
    return node in translations.reasons and not is_pure(node)


def _cuts(
    sources: dict[Node, set[Node]], translations: Translations, freed: Collection[Node]
) -> set[Node]:
    """The nodes that start a new Program. They are layers, since what follows one may be fused."""
    last_readers = {source: node for node, needed in sources.items() for source in needed}
    freed_by: Counter[Node] = Counter()
    for node in freed:
        if node in last_readers and isinstance(example := node.meta.get("val"), Tensor):
            freed_by[last_readers[node]] += hint(example.numel()) * example.element_size()
    enough = max(freed_by.total() // _MOST_PIECES, _LEAST_FREED_BYTES)
    cuts, held = set(), 0
    for node, needed in sources.items():
        done = translations.done.get(node)
        if held >= enough and done is not None and done.math_requests:
            pads = {each for each in needed if each.target is _PAD and len(each.users) == 1}
            cuts.add(max(pads, default=node))  # A convolution absorbs its padding.
            held = 0
        held += freed_by[node]
    return cuts


def _earliest(
    sources: dict[Node, set[Node]], translations: Translations, cuts: set[Node] | None
) -> dict[Node, int]:
    """With `cuts`, Treadle's nodes keep their order."""
    numbers: dict[Node, int] = {}
    last_effect = 0  # Random numbers are drawn, and checks made, in the graph's order.
    last_program = 0
    for node, needed in sources.items():
        number = max((numbers[source] for source in needed), default=0)
        in_treadle, has_effect = node in translations.done, _has_effect(node, translations)
        if has_effect:
            number = max(number, last_effect)
        keeps_order = cuts is not None and in_treadle and node.target is not operator.getitem
        if cuts is not None and keeps_order:
            number = max(number, last_program + (node in cuts))
        numbers[node] = number + (number % 2 != in_treadle)
        if has_effect:
            last_effect = numbers[node]
        if keeps_order:
            last_program = numbers[node]
    return numbers


def _postpone(
    numbers: dict[Node, int], readers: dict[Node, list[Node]], translations: Translations
) -> None:
    for node in reversed(readers):
        if node in translations.done and readers[node]:
            latest = min(numbers[reader] for reader in readers[node])
            numbers[node] = latest - (latest % 2 == 0)
    for node in readers:
        if node in translations.done and node.target is operator.getitem:
            numbers[node] = numbers[node.all_input_nodes[0]]
