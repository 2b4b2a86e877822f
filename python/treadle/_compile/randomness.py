"""Keeps what tracing loses of random operators: unused draws, and a no-op dropout's aliasing."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.nn import functional

from treadle._compile.dynamo_nodes import example_of, retarget, target_name

# For each, the name and the default of its third parameter.
_DROPOUTS: dict[object, tuple[str, bool]] = {
    functional.dropout: ("training", True),
    functional.alpha_dropout: ("training", False),
    functional.feature_alpha_dropout: ("training", False),
    torch.dropout: ("train", True),
}


def remove_noop_dropout(gm: GraphModule) -> None:
    """Eager returns the input itself where tracing makes a copy, which a later write shows."""
    noops = [node for node in gm.graph.nodes if node.target in _DROPOUTS and _is_noop(node)]
    retarget(gm, noops, _identity)


@contextlib.contextmanager
def unused_draws_returned(gm: GraphModule) -> Iterator[int]:
    """Has Dynamo's graph return them too, so that later numbers are eager's. Yields how many."""
    output = gm.graph.output_node()
    used = {output}
    for node in reversed(gm.graph.nodes):
        if node in used:
            used.update(node.all_input_nodes)
    draws = [node for node in gm.graph.nodes if node not in used and _draws(node)]
    if not draws:
        yield 0
        return
    results: Any = output.args[0]
    with gm.graph.inserting_before(output):
        extras = [gm.graph.call_method("detach", (draw,)) for draw in draws]
    output.args = ((*results, *extras),)
    gm.recompile()
    try:
        yield len(extras)
    finally:
        output.args = (results,)
        gm.recompile()


def _is_noop(node: Node) -> bool:
    mode, default = _DROPOUTS[node.target]
    given = dict(zip(("input", "p", mode), node.args, strict=False)) | dict(node.kwargs)
    return bool(given.get(mode, default) is False or given.get("p") == 0)


def _identity(input: Tensor, *_: Any, **__: Any) -> Tensor:
    return input


def _draws(node: Node) -> bool:
    if not node.op.startswith("call_") or not isinstance(example_of(node), Tensor):
        return False
    name = target_name(node).partition(".")[0]
    operator = getattr(torch.ops.aten, "dropout" if "dropout" in name else name, None)
    overloads: Any = getattr(operator, "overloads", tuple)()
    return any(torch.Tag.nondeterministic_seeded in getattr(operator, at).tags for at in overloads)
