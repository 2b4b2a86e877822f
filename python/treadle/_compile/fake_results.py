"""Gives traced results eager's strides, for the operators whose fake kernels choose others.

A Program writes its outputs with the traced strides, and later views rely on them. The statistics
of norms likewise get eager's types, so that either side can take the other's backward pass.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph

from treadle._bridge.memory_format import gives_channels_last
from treadle._compile import internals, patches
from treadle._compile.errors import UnsupportedError

aten = torch.ops.aten

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def keep_eager_strides(applies: Callable[[], bool]) -> None:
    """Wherever `applies()`."""
    patches.correct_fake_results(_CORRECTIONS | _TYPE_CORRECTIONS, applies)


def check_strides_match_eager(graph: Graph) -> None:
    if not patches.can_correct_fakes and any(node.target in _CORRECTIONS for node in graph.nodes):
        raise UnsupportedError("this release of PyTorch traces it with other strides than eager's")


def _in_format_of(result: Tensor, input: Tensor, *_: Any) -> Tensor:
    """Channels last if the input is, and otherwise contiguous."""
    if not input.is_cpu or input.layout is not torch.strided:
        return result
    if input.dim() in _CHANNELS_LAST and gives_channels_last(input, input):
        return result.contiguous(memory_format=_CHANNELS_LAST[input.dim()])
    return result.contiguous()


def _with_statistics(results: Sequence[Tensor], input: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    """They have the type of a norm's parameters."""
    dtype = next((each.dtype for each in rest if isinstance(each, Tensor)), input.dtype)
    return results[0], *(part.to(dtype) if input.is_cpu else part for part in results[1:])


def _batch_norm(results: Sequence[Tensor], input: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    return _with_statistics((_in_format_of(results[0], input), *results[1:]), input, *rest)


def _norm_gradients(results: Sequence[Any], _: Tensor, input: Tensor, *__: Any) -> tuple[Any, ...]:
    return None if results[0] is None else results[0].to(input.dtype), *results[1:]


def _contiguous(result: Tensor, *_: Any) -> Tensor:
    return result.contiguous() if result.is_cpu else result


def _log_sigmoid(results: Sequence[Tensor], *_: Any) -> tuple[Tensor, ...]:
    return tuple(map(_contiguous, results))


def _roll(result: Tensor, input: Tensor, shifts: Sequence[int], axes: Sequence[int] = ()) -> Tensor:
    """Eager joins two slices for each axis. If one is empty, the result is contiguous."""
    if not axes or not input.dim():
        return result
    for shift, axis in zip(shifts, axes, strict=True):
        size = internals.hint(input.shape[axis])
        if size == 0 or internals.hint(shift) % size == 0:
            return result
    return _in_format_of(result, input)


_CORRECTIONS: dict[object, Callable[..., Any]] = {
    aten.native_batch_norm.default: _batch_norm,
    aten._native_batch_norm_legit.default: _batch_norm,
    aten._native_batch_norm_legit.no_stats: _batch_norm,
    aten._native_batch_norm_legit_functional.default: _batch_norm,
    aten._native_batch_norm_legit_no_training.default: _batch_norm,
    aten.reflection_pad3d.default: _in_format_of,
    aten.replication_pad3d.default: _in_format_of,
    aten.channel_shuffle.default: _in_format_of,
    aten.log_sigmoid_forward.default: _log_sigmoid,
    aten.pow.Scalar: _contiguous,
    aten.roll.default: _roll,
}
_TYPE_CORRECTIONS: dict[object, Callable[..., Any]] = {
    aten.native_layer_norm.default: _with_statistics,
    aten.native_group_norm.default: _with_statistics,
    aten.native_group_norm_backward.default: _norm_gradients,
}
