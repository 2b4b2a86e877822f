"""Graphs that need gradients: products and convolutions run on Treadle's operators, one by one."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from treadle._bridge.conv import conv, conv_backward
from treadle._bridge.layer_gradients import in_places
from treadle._bridge.linear import linear
from treadle._bridge.matmul import matmul
from treadle._bridge.memory_format import gives_channels_last
from treadle._compile.exclusion import is_excluded
from treadle._compile.internals import boxed, hint
from treadle._compile.ops.products import fits_output_padding
from treadle._compile.options import Options

aten = torch.ops.aten

# The axes of a result, from the largest stride to the smallest.
_Order = tuple[int, ...]


def swap_operators(gm: GraphModule, options: Options) -> Callable[..., Any]:
    """A forward or backward graph, as a function of the list of its inputs."""
    for node in gm.graph.nodes:
        if node.target in _OPERATORS and not is_excluded(node) and _has_one_type(node):
            _swap(node, options)
    gm.recompile()

    def run(inputs: list[Any]) -> Any:
        if not torch.is_autocast_enabled("cpu"):
            return gm.forward(*inputs)
        with torch.autocast("cpu", enabled=False):  # The graph already holds its casts.
            return gm.forward(*inputs)

    return boxed(run)


def _has_one_type(node: Node) -> bool:
    """Fake tensors accept mixed types where the CPU's kernels raise an error."""
    examples = [source.meta.get("val") for source in node.all_input_nodes]
    return len({each.dtype for each in examples if isinstance(each, Tensor)}) == 1


def _swap(node: Node, options: Options) -> None:
    stock: Any = node.target
    operator, value = _OPERATORS[stock], node.meta["val"]
    orders = [_order(part) for part in ([value] if isinstance(value, Tensor) else value)]

    def run(*arguments: Any, **keywords: Any) -> Any:
        result = operator(options, *arguments, **keywords)
        if result is None:
            return stock(*arguments, **keywords)
        if isinstance(result, Tensor):
            return _in_order(result, orders[0])
        return [
            None if part is None else _in_order(part, order)
            for part, order in zip(result, orders, strict=True)
        ]

    run.__name__ = run.__qualname__ = f"treadle_{node.name}"
    node.target = run


def _order(value: Tensor | None) -> _Order:
    if value is None:
        return ()
    return tuple(sorted(range(value.dim()), key=lambda axis: -hint(value.stride(axis))))


def _in_order(tensor: Tensor, order: _Order) -> Tensor:
    """Later views rely on the strides that were traced."""
    if tensor.permute(order).is_contiguous():
        return tensor
    return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype, device="cpu").copy_(tensor)


# Each takes the arguments of PyTorch's operator, and returns None if the work is PyTorch's.
# Autocast's casts are nodes of the graph, so the operands' type is the result's.


def _product(options: Options, left: Tensor, right: Tensor) -> Any:
    return matmul.try_run((left, right), left.dtype, options.fast_math)


def _biased_product(
    options: Options, bias: Tensor, left: Tensor, right: Tensor, beta: float = 1, alpha: float = 1
) -> Any:
    if beta == alpha == 1 and bias.shape == right.shape[1:]:
        return linear.try_run((left, right, bias), left.dtype, options.fast_math, False, True)
    # Before it is scaled, the product may lie outside float16's range.
    dtype, fast_math = (
        (torch.float32, False) if left.dtype is torch.float16 else (left.dtype, options.fast_math)
    )
    if alpha == 0 or (product := matmul.try_run((left, right), dtype, fast_math)) is None:
        return None
    bias = bias.expand_as(product)  # PyTorch checks its shape even if `beta` is 0.
    product.mul_(alpha)
    return (product.add_(bias, alpha=beta) if beta else product).to(left.dtype)


def _convolution(
    options: Options, input: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any
) -> Any:
    stride, _, dilation, _, output_padding, _ = geometry
    if not fits_output_padding(stride, dilation, output_padding):
        return None
    form = conv_form(options, *geometry)
    return conv.try_run((input, weight, bias), input.dtype, options.fast_math, False, *form)


def _convolution_backward(
    options: Options, output_gradient: Tensor, input: Tensor, weight: Tensor, *rest: Any
) -> Any:
    _, *geometry, wanted = rest
    if not (input.numel() and weight.numel()):
        return None
    types = [input.dtype if is_wanted else None for is_wanted in wanted]
    gradients = conv_backward.try_run(
        (output_gradient, input if wanted[1] else None, weight),
        input.dtype,
        *(options.fast_math, input.shape, gives_channels_last(input, weight)),
        *types,
        *conv_form(options, *geometry),
    )
    return None if gradients is None else in_places(gradients, types)


def conv_form(
    options: Options,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> tuple[Any, ...]:
    sizes = map(tuple, (stride, dilation, padding, padding, output_padding))
    return *sizes, groups, transposed, options.winograd


_OPERATORS: dict[object, Callable[..., Any]] = {
    aten.mm.default: _product,
    aten.bmm.default: _product,
    aten.addmm.default: _biased_product,
    aten.convolution.default: _convolution,
    aten.convolution_backward.default: _convolution_backward,
}
