"""Graphs, or their ends, whose meaning AOTAutograd would change.

They run as Dynamo recorded them, under autograd.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from treadle._bridge.conv import conv
from treadle._bridge.linear import linear
from treadle._bridge.matmul import matmul
from treadle._compile import internals
from treadle._compile.errors import UnsupportedError
from treadle._compile.exclusion import is_excluded
from treadle._compile.options import Options
from treadle._compile.trunk import needs_gradient

UNKNOWN_RELEASE = "this release of PyTorch traces graphs in a way that Treadle cannot read"


class EagerOnlyError(UnsupportedError):
    """Why Dynamo's graph has to run as it is."""


def check_can_trace(gm: GraphModule) -> None:
    if not internals.can_translate:
        raise EagerOnlyError(UNKNOWN_RELEASE)
    if any(map(internals.assigns_data, gm.graph.nodes)):
        raise EagerOnlyError("it assigns to a tensor's .data")
    outputs = gm.graph.output_node().all_input_nodes
    if any(map(needs_gradient, outputs)) and any(map(internals.reads_data, gm.graph.nodes)):
        raise EagerOnlyError("it needs gradients, and uses a tensor's .data")


def swap_layers(gm: GraphModule, options: Options) -> None:
    """Products and convolutions become Treadle's operators, which have gradients of their own."""
    for node in gm.graph.nodes:
        if node.op == "call_function" and node.target in _LAYERS and not is_excluded(node):
            _swap(node, options)
    gm.recompile()


def _swap(node: Node, options: Options) -> None:
    stock: Any = node.target
    layer = _LAYERS[stock]
    if node.kwargs:
        return

    def run(*arguments: Any) -> Any:
        result = layer(options, *map(_as_autocast_saves, arguments))
        return stock(*arguments) if result is None else result

    run.__name__ = run.__qualname__ = f"treadle_{node.name}"
    node.target = run


def _as_autocast_saves(argument: Any) -> Any:
    """PyTorch keeps a cast copy for the backward pass, so the graph may overwrite an activation."""
    is_activation = type(argument) is Tensor and argument.dtype is torch.float32 and argument.is_cpu
    if is_activation and torch.is_autocast_enabled("cpu"):
        return argument.to(torch.get_autocast_dtype("cpu"))
    return argument


# Each takes the arguments of PyTorch's function, and returns None if the work is PyTorch's.


def _linear(options: Options, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    return linear.try_run((input, weight, bias), None, options.fast_math, False, False)


def _addmm(options: Options, bias: Tensor, input: Tensor, weight: Tensor, *rest: Any) -> Any:
    if rest or input.dim() != 2:
        return None
    return linear.try_run((input, weight, bias), None, options.fast_math, False, True)


def _product(options: Options, left: Tensor, right: Tensor) -> Any:
    if not all(isinstance(each, Tensor) and each.dim() >= 2 for each in (left, right)):
        return None
    # Where PyTorch has to copy a factor, it keeps the copy, and the graph may overwrite the factor.
    if left.shape[:-2] != right.shape[:-2]:
        return None
    return matmul.try_run((left.contiguous(), right.contiguous()), None, options.fast_math)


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
    return _run_conv(options, (input, weight, bias), (stride, dilation, padding, 0), groups, False)


def _transposed_convolution(
    options: Options,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Any:
    sizes = stride, dilation, padding, output_padding
    return _run_conv(options, (input, weight, bias), sizes, groups, True)


def _run_conv(
    options: Options,
    tensors: tuple[Any, ...],
    sizes: tuple[Any, ...],
    groups: int,
    transposed: bool,
) -> Any:
    if any(isinstance(size, str) for size in sizes) or tensors[0].dim() != tensors[1].dim():
        return None
    stride, dilation, padding, extra = (
        (size,) if isinstance(size, int) else size for size in sizes
    )
    lists = map(tuple, (stride, dilation, padding, padding, extra))
    form = *lists, groups, transposed, options.winograd
    return conv.try_run(tensors, None, options.fast_math, False, *form)


_LAYERS: dict[object, Callable[..., Any]] = {
    torch.nn.functional.linear: _linear,
    torch.addmm: _addmm,
    **dict.fromkeys((operator.matmul, torch.matmul, torch.mm, torch.bmm), _product),
    **dict.fromkeys((torch.conv1d, torch.conv2d, torch.conv3d), _convolution),
    **dict.fromkeys(
        (torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d),
        _transposed_convolution,
    ),
}
