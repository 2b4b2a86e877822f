"""Every use of a private PyTorch name, each with a slower but correct stand-in."""

import functools
from collections.abc import Callable
from operator import itemgetter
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
in_fx_trace: Callable[[], bool] = _find("fx._symbolic_trace.is_fx_symbolic_tracing", lambda: False)
has_global_hooks: Callable[[], Any] = _find("nn.modules.module._has_any_global_hook", _assume_so)
in_any_autocast: Callable[[], bool] = _find("_C._is_any_autocast_enabled", _assume_so)
_in_functorch: Callable[[], bool] = _find("_C._are_functorch_transforms_active", _assume_so)

# The setting of `torch.backends.mkldnn.<family>.fp32_precision`, ten times faster.
fp32_precision: Callable[[str, str], str] = _find(
    "_C._get_fp32_precision_getter",
    lambda backend, family: getattr(getattr(torch.backends, backend), family).fp32_precision,
)

# A new tensor on the CPU, in a third of the time that the dispatcher takes to make one.
empty_strided: Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], Tensor] = _find(
    "_C._dynamo.guards._empty_strided_cpu",
    lambda sizes, strides, dtype: torch.empty_strided(sizes, strides, dtype=dtype, device="cpu"),
)

# The subclasses that stand for plain tensors while PyTorch traces.
tracing_types: tuple[type, ...] = (
    _find("_subclasses.fake_tensor.FakeTensor", Tensor),
    _find("_subclasses.functional_tensor.FunctionalTensor", Tensor),
)

# Exchanges the memory of two storages. Without it, a misaligned weight is copied on each call.
swap_memory: Callable[[Any, Any], None] = _find("UntypedStorage._swap_data_ptr_", lambda *_: None)

_raw_saved = _find("_C._FunctionBase._raw_saved_tensors", None)
_unpack = _find("_C._autograd.SavedTensor.unpack", None)

_forward_ad = torch.autograd.forward_ad
_has_forward_level = _find("autograd.forward_ad._current_level", None) is not None

# The attribute that counts a tensor's writes. Without it, frozen layers run on plain weights.
VERSION = "_version"
has_version = _find(f"Tensor.{VERSION}", None) is not None


def in_transform() -> bool:
    """Whether forward-mode differentiation, or one of `torch.func`'s transforms, is under way."""
    return _in_functorch() or not _has_forward_level or _forward_ad._current_level >= 0


def saved_tensors_except(ctx: Any, skipped: int) -> list[Any] | None:
    """`ctx.saved_tensors` without one, which may have been overwritten. None if there is no way."""
    if _raw_saved is None or _unpack is None:
        return None
    return [_unpack(saved) for at, saved in enumerate(ctx._raw_saved_tensors) if at != skipped]


def weight_and_bias(module: Any) -> tuple[Tensor, Tensor | None]:
    """The two attributes, without the failed look-ups that precede `Module.__getattr__`."""
    try:
        parameters = module._parameters
        return parameters["weight"], parameters["bias"]
    except (AttributeError, KeyError):
        return module.weight, module.bias


def without_compile(module: torch.nn.Module) -> torch.nn.Module:
    """The model that `torch.compile` wrapped, or else the module itself."""
    return getattr(module, "_orig_mod", module)


def edge_padding(module: Any) -> list[int]:
    """What a convolution whose `padding_mode` is not "zeros" passes to `pad`."""
    sizes: list[int] = module._reversed_padding_repeated_twice
    return sizes


def cell_weights(module: Any) -> tuple[Any, ...]:
    """The same for an `nn.RNNCellBase`."""
    try:
        own = module._parameters
        return own["weight_ih"], own["weight_hh"], own["bias_ih"], own["bias_hh"]
    except (AttributeError, KeyError):
        return module.weight_ih, module.weight_hh, module.bias_ih, module.bias_hh


def recurrent_weights(module: Any) -> tuple[Any, ...]:
    """The same for an `nn.RNNBase`, in its order."""
    try:
        weights: tuple[Any, ...] = itemgetter(*module._flat_weights_names)(module._parameters)
        return weights
    except (AttributeError, KeyError):
        return tuple([weight for group in module.all_weights for weight in group])
