"""Sorts a graph's nodes into stages that PyTorch and Treadle take in turns, in linear time.

PyTorch's nodes run as early as they can and Treadle's as late, so that few Programs result.
Views and constants are in no stage: whoever needs one makes it. So a Program returns only whole
tensors, and aliases are PyTorch's own.
"""

import operator
from collections.abc import Iterable
from dataclasses import dataclass, field

from torch.fx import Graph, Node

from treadle._compile.simplify import is_pure
from treadle._compile.translation import Translations


@dataclass
class Stage:
    is_treadles: bool
    nodes: list[Node] = field(default_factory=list)
    results: list[Node] = field(default_factory=list)  # Those that a later stage reads.


def schedule(graph: Graph, translations: Translations) -> list[Stage]:
    """Even stages are PyTorch's. The graph's inputs and its output node are in none."""
    sources = _sources(graph, translations)
    numbers = _earliest(sources, translations)
    output = graph.output_node()
    numbers[output] = 2 * (max(numbers.values()) // 2 + 1)
    readers: dict[Node, list[Node]] = {node: [] for node in sources}
    for node, needed in sources.items():
        for source in needed:
            readers[source].append(node)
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


def _earliest(sources: dict[Node, set[Node]], translations: Translations) -> dict[Node, int]:
    numbers: dict[Node, int] = {}
    last_effect = 0  # Random numbers are drawn, and checks made, in the graph's order.
    for node, needed in sources.items():
        number = max((numbers[source] for source in needed), default=0)
        has_effect = _has_effect(node, translations)
        if has_effect:
            number = max(number, last_effect)
        numbers[node] = number + (number % 2 != (node in translations.done))
        if has_effect:
            last_effect = numbers[node]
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
