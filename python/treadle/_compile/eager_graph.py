"""Graphs whose meaning AOTAutograd would change. They run as Dynamo recorded them, under autograd.

AOTAutograd makes one node of a whole graph. So an activation that leaves the graph, as through a
hook, would get none of the gradient that flows through the graph's other outputs.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from treadle._compile import internals
from treadle._compile.exclusion import is_excluded
from treadle._compile.formulas import UnsupportedError
from treadle._compile.options import Options
from treadle._torch.conv import conv
from treadle._torch.linear import linear


class MeaningError(UnsupportedError):
    """Why Dynamo's graph has to run as it is."""


def check_meaning_survives(gm: GraphModule) -> None:
    if not internals.can_translate:
        raise MeaningError(
            "this release of PyTorch traces graphs in a way that Treadle cannot read"
        )
    if any(map(internals.assigns_data, gm.graph.nodes)):
        raise MeaningError("it assigns to a tensor's .data")
    if any(map(internals.reads_data, gm.graph.nodes)) and any(map(_carries_gradient, _outputs(gm))):
        raise MeaningError("it needs gradients, and uses a tensor's .data")
    if _has_output_behind_another(gm):
        raise MeaningError("one of its outputs needs the gradient of another")


def swap_layers(gm: GraphModule, options: Options) -> None:
    """Products and convolutions become Treadle's operators, which have gradients of their own."""
    for node in gm.graph.nodes:
        if node.op == "call_function" and node.target in _LAYERS and not is_excluded(node):
            _swap(node, options)
    gm.recompile()


def _outputs(gm: GraphModule) -> list[Node]:
    return gm.graph.output_node().all_input_nodes


def _has_output_behind_another(gm: GraphModule) -> bool:
    outputs = set(filter(_carries_gradient, _outputs(gm)))
    downstream: set[Node] = set()  # Of an output that the graph computes.
    for node in filter(_carries_gradient, gm.graph.nodes):
        if not downstream.isdisjoint(node.all_input_nodes):
            if node in outputs:
                return True
            downstream.add(node)
        elif node in outputs and node.op != "placeholder":
            downstream.add(node)
    return False


def _carries_gradient(node: Node) -> bool:
    example = node.meta.get("example_value")
    parts = example if isinstance(example, tuple | list) else (example,)
    return any(isinstance(part, Tensor) and part.requires_grad for part in parts)


def _swap(node: Node, options: Options) -> None:
    stock: Any = node.target
    layer = _LAYERS[stock]
    if node.kwargs:
        return

    def run(*arguments: Any) -> Any:
        result = layer(options, *arguments)
        return stock(*arguments) if result is None else result

    run.__name__ = run.__qualname__ = f"treadle_{node.name}"
    node.target = run


# Each takes the arguments of PyTorch's function, and returns None if the work is PyTorch's.


def _linear(options: Options, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    return linear.try_run((input, weight, bias), None, options.fast_math, False, False)


def _addmm(options: Options, bias: Tensor, input: Tensor, weight: Tensor, *rest: Any) -> Any:
    if rest or input.dim() != 2:
        return None
    return linear.try_run((input, weight, bias), None, options.fast_math, False, True)


def _convolution(
    options: Options,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    if isinstance(padding, str) or input.dim() != weight.dim():
        return None
    sizes = (stride, dilation, padding, padding, 0)
    form = ((size,) if isinstance(size, int) else tuple(size) for size in sizes)
    settings = groups, False, options.winograd
    return conv.try_run((input, weight, bias), None, options.fast_math, False, *form, *settings)


_LAYERS: dict[object, Callable[..., Any]] = {
    torch.nn.functional.linear: _linear,
    torch.addmm: _addmm,
    torch.conv1d: _convolution,
    torch.conv2d: _convolution,
    torch.conv3d: _convolution,
}
