"""Every use of a private PyTorch name, each with a slower but correct stand-in."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

# The names that this release of PyTorch lacks. A test keeps it empty.
missing: list[str] = []


def _find(path: str, stand_in: Any) -> Any:
    try:
        return functools.reduce(getattr, path.split("."), torch)
    except AttributeError:
        missing.append(path)
        return stand_in


def _assume_so() -> bool:
    return True


has_amx: bool = torch.cpu.get_capabilities().get("amx_bf16", False)

in_dispatch_mode: Callable[[], int] = _find("_C._len_torch_dispatch_stack", _assume_so)
in_function_mode: Callable[[], bool] = _find("_C._is_torch_function_mode_enabled", _assume_so)
in_jit_trace: Callable[[], bool] = _find("_C._is_tracing", torch.jit.is_tracing)
_in_functorch: Callable[[], bool] = _find("_C._are_functorch_transforms_active", _assume_so)

# The setting of `torch.backends.mkldnn.<family>.fp32_precision`, ten times faster.
fp32_precision: Callable[[str, str], str] = _find(
    "_C._get_fp32_precision_getter",
    lambda backend, family: getattr(getattr(torch.backends, backend), family).fp32_precision,
)

# The subclasses that stand for plain tensors while PyTorch traces.
tracing_types: tuple[type, ...] = (
    _find("_subclasses.fake_tensor.FakeTensor", Tensor),
    _find("_subclasses.functional_tensor.FunctionalTensor", Tensor),
)

_forward_ad = torch.autograd.forward_ad
_has_forward_level = _find("autograd.forward_ad._current_level", None) is not None

# The attribute that counts a tensor's writes. Without it, frozen layers run on plain weights.
VERSION = "_version"
has_version = _find(f"Tensor.{VERSION}", None) is not None


def in_transform() -> bool:
    """Whether forward-mode differentiation, or one of `torch.func`'s transforms, is under way."""
    return _in_functorch() or not _has_forward_level or _forward_ad._current_level >= 0


def named_tensors(module: Any, names: Sequence[str]) -> tuple[Any, ...]:
    """Those attributes, without the failed look-ups that precede `Module.__getattr__`."""
    try:
        parameters = module._parameters
        return tuple([parameters[name] for name in names])
    except (AttributeError, KeyError):
        return tuple([getattr(module, name) for name in names])


def recurrent_weights(module: Any) -> tuple[Any, ...]:
    """The weights of an `nn.RNNBase`, in order."""
    try:
        names = module._flat_weights_names
    except AttributeError:
        return tuple(weight for group in module.all_weights for weight in group)
    return named_tensors(module, names)
