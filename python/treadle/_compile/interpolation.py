"""Keeps `interpolate` one node. Tracing would spell it out as gathers by computed indices."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule
from torch.nn import functional

from treadle._bridge.internals import in_transform
from treadle._bridge.memory_format import gives_channels_last, in_format
from treadle._bridge.precision import result_type
from treadle._compile.dynamo_nodes import enters_dual_level, retarget

NAME = "treadle::interpolate"
_MODES = ("nearest", "nearest-exact", "linear", "bilinear")


def keep_interpolation_whole(gm: GraphModule) -> None:
    """Changes Dynamo's graph, before it is traced into operators."""
    # The operator has no forward derivative.
    if enters_dual_level(gm):
        return
    nodes = gm.graph.find_nodes(op="call_function", target=functional.interpolate)
    retarget(gm, nodes, _interpolate)


def _interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    axes = input.dim() - 2
    sizes, scales = _listed(size, axes), _listed(scale_factor, axes)
    options = mode, align_corners, recompute_scale_factor
    if (
        (input.requires_grad and torch.is_grad_enabled())
        or in_transform()  # Its tensors need gradients without saying so.
        or antialias
        or mode not in _MODES
        or axes > 2
        or result_type([input], input.dtype) is None
        or not all(isinstance(each, int | torch.SymInt) for each in sizes or ())
        or not all(isinstance(each, int | float) for each in scales or ())
    ):
        return functional.interpolate(input, size, scale_factor, *options, antialias)
    channels_last = axes == 2 and gives_channels_last(input, input)
    return torch.ops.treadle.interpolate(input.detach(), sizes, scales, *options, channels_last)


def _listed(numbers: Any, axes: int) -> list[Any] | None:
    if numbers is None:
        return None
    return list(numbers) if isinstance(numbers, Sequence) else [numbers] * axes


def _in_pytorch(input: Tensor, *options: Any) -> Tensor:
    *own, channels_last = options
    return in_format(functional.interpolate(input, *own), channels_last)


_library = torch.library.Library("treadle", "FRAGMENT")
_library.define(
    "interpolate(Tensor input, SymInt[]? size, float[]? scale_factor, str mode,"
    " bool? align_corners, bool? recompute_scale_factor, bool channels_last) -> Tensor"
)
_library.impl("interpolate", _in_pytorch, "CompositeExplicitAutograd")
torch.library.register_fake(NAME, _in_pytorch, lib=_library)
