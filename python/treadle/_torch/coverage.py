"""Finds how much of a model's weights stay with PyTorch, and what would help."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy
from torch.nn.utils import parametrize

from treadle._bridge.precision import DATA_TYPES
from treadle.nn._layer import Layer


def advice(modules: Iterable[nn.Module], *, compiled: bool) -> str | None:
    """What to tell the user, if most of these modules' weights stay with PyTorch."""
    sizes: Counter[str | None] = Counter()
    for _, weight, reason in obstacles(modules, compiled=compiled):
        sizes[reason] += weight.numel()
    taken = sizes.pop(None, 0)
    left = sizes.total()
    if left <= taken:
        return None
    reasons = "".join(f"\n- {reason}" for reason, _ in sizes.most_common(3))
    return f"{left / (left + taken):.0%} of this model's weights stay with PyTorch:{reasons}"


def obstacles(
    modules: Iterable[nn.Module], *, compiled: bool
) -> Iterator[tuple[nn.Module, torch.Tensor, str | None]]:
    """Each matrix and filter, its module, and the reason if it stays with PyTorch."""
    modules = list(modules)
    bypassed = {} if compiled else dict(pair for module in modules for pair in _bypassed_by(module))
    for module in modules:
        for weight in _multiplied_weights(module):
            yield module, weight, bypassed.get(module) or _obstacle(module, weight, compiled)


def _multiplied_weights(module: nn.Module) -> Iterator[torch.Tensor]:
    """The module's own matrices and filters. Embedding tables are only looked up."""
    if isinstance(module, nn.Embedding | nn.EmbeddingBag | parametrize.ParametrizationList):
        return
    if _is_quantized(module):
        yield from _quantized_weights(module)
        return
    for weight in module.parameters(recurse=parametrize.is_parametrized(module)):
        if not is_lazy(weight) and weight.dim() >= 2:
            yield weight


def _is_quantized(module: nn.Module) -> bool:
    home = type(module).__module__
    return home.startswith("torch.ao.nn.") and ".quantized." in home and "reference" not in home


def _quantized_weights(module: Any) -> Iterable[torch.Tensor]:
    """They are packed, and no parameters."""
    if hasattr(module, "get_weight"):
        return list(module.get_weight().values())
    has_matrix = callable(getattr(module, "weight", None)) and not hasattr(module, "embedding_dim")
    return [module.weight()] if has_matrix else []


def _bypassed_by(module: nn.Module) -> Iterator[tuple[nn.Module, str]]:
    """The layers whose weights this module uses without calling them."""
    if isinstance(module, nn.MultiheadAttention):
        reason = "nn.MultiheadAttention calls no Linear; pass compile=True"
        yield module, reason
        yield module.out_proj, reason
    elif (
        isinstance(module, nn.TransformerEncoderLayer)
        and not module.training
        and module.self_attn.batch_first
        and torch.backends.mha.get_fastpath_enabled()
    ):
        reason = (
            "nn.TransformerEncoderLayer skips its Linears in eval mode;"
            " pass compile=True, or call torch.backends.mha.set_fastpath_enabled(False)"
        )
        yield module.linear1, reason
        yield module.linear2, reason


def _obstacle(module: nn.Module, weight: torch.Tensor, compiled: bool) -> str | None:
    if isinstance(module, torch.jit.ScriptModule):
        return "TorchScript modules cannot be changed; optimize the model that they were made from"
    if _is_quantized(module):
        return (
            "PyTorch has quantized these layers, as quantize_dynamic does; optimize the float model"
        )
    if not (compiled or isinstance(module, Layer)):
        name = type(module).__name__
        return f"Treadle has no layer that computes what {name}.forward does; pass compile=True"
    if not weight.is_cpu:
        return f"weights are on {weight.device}; move them to the CPU"
    if weight.dtype not in DATA_TYPES:
        return f"weights are {weight.dtype}; convert them to float32, bfloat16 or float16"
    return None
