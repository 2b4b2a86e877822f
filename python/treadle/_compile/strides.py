"""Keeps eager's strides where tracing would swap a call for operators that give others."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule
from torch.nn import functional

from treadle._compile import internals

# Tracing puts the result of the out-of-place operator in the tensor's place, and it is contiguous.
_WRITES_THAT_LOSE_STRIDES = (
    *("masked_fill_", "masked_scatter_", "tril_", "triu_", "cumsum_", "cumprod_", "renorm_"),
    *("addmm_", "addbmm_", "baddbmm_", "addr_", "scatter_", "scatter_add_", "scatter_reduce_"),
    *("index_add_", "index_copy_", "index_fill_", "index_reduce_", "bernoulli_"),
)


def keep_strides_through_tracing(gm: GraphModule) -> None:
    """Changes Dynamo's graph, before it is traced into operators."""
    changed = False
    for node in list(gm.graph.nodes):
        if node.target in (functional.max_pool1d, torch.max_pool1d):
            node.target = _pool_sequences
            changed = True
        elif node.op == "call_method" and node.target in _WRITES_THAT_LOSE_STRIDES:
            node.op, node.args, node.target = "call_function", (node.target, *node.args), _write
            changed = True
    if changed:
        gm.recompile()


def placement(tensor: Tensor) -> list[int]:
    """Its offset, and the strides that matter, in the call that is being compiled."""
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    strides = [stride for size, stride in axes if internals.hint(size) > 1]
    return [internals.hint(each) for each in (tensor.storage_offset(), *strides)]


def _pool_sequences(*args: Any, **kwargs: Any) -> Any:
    """Eager has a kernel of its own for inference, where tracing pools images."""
    pooled = functional.max_pool1d(*args, **kwargs)
    is_inference = isinstance(pooled, Tensor) and not pooled.requires_grad
    return pooled.contiguous() if is_inference else pooled


def _write(method: str, tensor: Tensor, /, *args: Any, **kwargs: Any) -> Any:
    if all(a >= b for a, b in pairwise(placement(tensor)[1:])):
        return getattr(tensor, method)(*args, **kwargs)
    return tensor.copy_(getattr(tensor.clone(), method)(*args, **kwargs))
