"""Every use of a private PyTorch name. One that fails its probe gets a slower, correct stand-in."""

import functools
from collections.abc import Callable
from operator import itemgetter
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from treadle import _native
from treadle._bridge import probes

# The names that this release of PyTorch lacks, or that act otherwise there. A test keeps it empty.
missing: list[str] = []


def works(name: str, probe: Callable[[], object]) -> bool:
    if not (passed := probes.passes(probe)):
        missing.append(name)
    return passed


def _resolve(path: str) -> Any:
    return functools.reduce(getattr, path.split("."), torch)


def _find(path: str, probe: Callable[[Any], object], stand_in: Any) -> Any:
    return _resolve(path) if works(path, lambda: probe(_resolve(path))) else stand_in


def _assume_so() -> bool:
    return True


has_amx: bool = torch.cpu.get_capabilities().get("amx_bf16", False)
has_amx_f16: bool = torch.cpu.get_capabilities().get("amx_fp16", False)

in_dispatch_mode: Callable[[], int] = _find(
    "_C._len_torch_dispatch_stack",
    probes.notices(lambda: _resolve("utils._python_dispatch.TorchDispatchMode")()),
    _assume_so,
)
in_function_mode: Callable[[], bool] = _find(
    "_C._is_torch_function_mode_enabled",
    probes.notices(torch.overrides.TorchFunctionMode),
    _assume_so,
)
in_any_autocast: Callable[[], bool] = _find(
    "_C._is_any_autocast_enabled", probes.notices(lambda: torch.autocast("cpu")), _assume_so
)
has_global_hooks: Callable[[], Any] = _find(
    "nn.modules.module._has_any_global_hook", probes.notices(probes.global_hook), _assume_so
)
in_jit_trace: Callable[[], bool] = _find(
    "_C._is_tracing",
    probes.notices_calls_by(functools.partial(torch.jit.trace, check_trace=False)),
    torch.jit.is_tracing,
)
_in_functorch: Callable[[], bool] = _find(
    "_C._are_functorch_transforms_active",
    probes.notices_calls_by(lambda function, x: torch.func.functionalize(function)(x)),
    _assume_so,
)


def _modules_are_patched() -> bool:
    return hasattr(nn.Module.__getattr__, "__wrapped__")


# A trace would patch the modules of every thread, so the probe only compares the two answers.
in_fx_trace: Callable[[], bool] = _find(
    "fx._symbolic_trace.is_fx_symbolic_tracing",
    lambda test: test() is False or _modules_are_patched(),
    _modules_are_patched,
)

_forward_ad = torch.autograd.forward_ad
_has_forward_level = works(
    "autograd.forward_ad._current_level",
    lambda: probes.counts_dual_levels(lambda: _forward_ad._current_level),
)


def in_transform() -> bool:
    """Whether forward-mode differentiation, or one of `torch.func`'s transforms, is under way."""
    return _in_functorch() or not _has_forward_level or _forward_ad._current_level >= 0


# The setting of `torch.backends.mkldnn.<family>.fp32_precision`, ten times faster.
fp32_precision: Callable[[str, str], str] = _find(
    "_C._get_fp32_precision_getter",
    probes.reads_precision,
    lambda backend, family: getattr(getattr(torch.backends, backend), family).fp32_precision,
)

# A new tensor on the CPU, in a third of the time that the dispatcher takes to make one.
empty_strided: Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], Tensor] = _find(
    "_C._dynamo.guards._empty_strided_cpu",
    probes.allocates,
    lambda sizes, strides, dtype: torch.empty_strided(sizes, strides, dtype=dtype, device="cpu"),
)

_reinterpret: Callable[[Tensor, tuple[int, ...], tuple[int, ...], int], Tensor] = _find(
    "_C._dynamo.guards._reinterpret_tensor",
    lambda reinterpret: reinterpret(probes.zeros(4)[1:2], (3,), (1,), 0).storage_offset() == 1,
    lambda tensor, sizes, strides, _: tensor.as_strided_(sizes, strides),
)


def share_lazily(tensor: Tensor, sizes: tuple[int, ...], strides: tuple[int, ...]) -> Tensor:
    """Any part of its storage from its offset on, until either is written. Needs `can_watch`."""
    return _reinterpret(torch._lazy_clone(tensor), sizes, strides, 0)


# The subclasses that stand for plain tensors while PyTorch traces.
tracing_types: tuple[type, ...] = tuple(
    _find(f"_subclasses.{path}", lambda kind: issubclass(kind, Tensor), Tensor)
    for path in ("fake_tensor.FakeTensor", "functional_tensor.FunctionalTensor")
)

# Exchanges the memory of two storages. Without it, weights stay where they are.
swap_memory: Callable[[Any, Any], None] | None = _find(
    "UntypedStorage._swap_data_ptr_", probes.swaps_memory, None
)

# The attribute that counts a tensor's writes.
VERSION = "_version"


def version_of(tensor: Tensor) -> int | None:
    return None if tensor.is_inference() else getattr(tensor, VERSION)


def address_of(tensor: Any) -> int:
    """Unlike `data_ptr`, this counts as no write."""
    address: int = tensor.const_data_ptr()
    return address


def base_of(view: Tensor) -> Tensor | None:
    """The tensor that a view keeps alive."""
    return view._base


def _connect_to_storages() -> bool:
    tensor, library = probes.zeros(4), Path(torch.__file__).with_name("lib") / "libtorch_cpu.so"
    addresses = tensor._cdata, tensor.untyped_storage()._cdata, tensor.data_ptr()
    return (
        _native.connect_torch(str(library), tensor, *addresses)
        and probes.counts_writes(getattr(Tensor, VERSION))
        and probes.finds_base(Tensor._base)
        and probes.counts_show_holders()
        and probes.marks_show_writes()
    )


# Whether every write to a weight can be seen. If not, frozen layers run on plain weights.
can_watch = works("_lazy_clone", _connect_to_storages)
if not can_watch:
    _native.disconnect_torch()


def _unpack_saved(ctx: Any, skipped: int | None = None) -> list[Any]:
    return [saved.unpack() for at, saved in enumerate(ctx._raw_saved_tensors) if at != skipped]


_can_unpack = works("_raw_saved_tensors", lambda: probes.unpacks_saved(_unpack_saved))


def saved_tensors_except(ctx: Any, skipped: int) -> list[Any] | None:
    """`ctx.saved_tensors` without one, which may have been overwritten. None if there is no way."""
    return _unpack_saved(ctx, skipped) if _can_unpack else None


def buffer_ids(module: nn.Module) -> list[int]:
    """Another thread may be making or changing the module. To miss a buffer does little harm."""
    table = vars(module).get("_buffers")
    return list(map(id, table.values())) if type(table) is dict else []


def without_compile(module: nn.Module) -> nn.Module:
    """The model that `torch.compile` wrapped, or else the module itself."""
    inner = getattr(module, "_orig_mod", None)
    return inner if isinstance(inner, nn.Module) else module


def _public_edge_padding(module: Any) -> list[int]:
    if module.padding == "same":
        axes = zip(module.dilation, module.kernel_size, strict=True)
        spans = (step * (size - 1) for step, size in axes)
        edges = [(span // 2, span - span // 2) for span in spans]
    elif module.padding == "valid":
        edges = [(0, 0)] * len(module.kernel_size)
    else:
        edges = [(size, size) for size in module.padding]
    return [size for pair in reversed(edges) for size in pair]


def _keeps_edge_padding() -> bool:
    layer = nn.Conv2d(1, 1, (2, 5), padding="same", padding_mode="reflect", device="meta")
    return list(layer._reversed_padding_repeated_twice) == _public_edge_padding(layer)


_has_edge_padding = works("nn.Conv2d._reversed_padding_repeated_twice", _keeps_edge_padding)


def edge_padding(module: Any) -> list[int]:
    """What a convolution whose `padding_mode` is not "zeros" passes to `pad`."""
    sizes: list[int] = (
        module._reversed_padding_repeated_twice
        if _has_edge_padding
        else _public_edge_padding(module)
    )
    return sizes


def _public_recurrent_weights(module: Any) -> tuple[Any, ...]:
    return tuple([weight for group in module.all_weights for weight in group])


def _keeps_parameter_table() -> bool:
    layer = nn.LSTM(1, 2, bidirectional=True, proj_size=1, device="meta")
    weights = itemgetter(*layer._flat_weights_names)(layer._parameters)
    return list(map(id, weights)) == list(map(id, _public_recurrent_weights(layer)))


_has_parameter_table = works("nn.Module._parameters", _keeps_parameter_table)
_NO_TABLE: dict[str, Any] = {}


def weight_and_bias(module: Any) -> tuple[Tensor, Tensor | None]:
    """The two attributes, without the failed look-ups that precede `Module.__getattr__`."""
    try:
        own = module._parameters if _has_parameter_table else _NO_TABLE
        return own["weight"], own["bias"]
    except KeyError:
        return module.weight, module.bias


def cell_weights(module: Any) -> tuple[Any, ...]:
    """The same for an `nn.RNNCellBase`."""
    try:
        own = module._parameters if _has_parameter_table else _NO_TABLE
        return own["weight_ih"], own["weight_hh"], own["bias_ih"], own["bias_hh"]
    except KeyError:
        return module.weight_ih, module.weight_hh, module.bias_ih, module.bias_hh


def recurrent_weights(module: Any) -> tuple[Any, ...]:
    """The same for an `nn.RNNBase`, in its order."""
    if not _has_parameter_table:
        return _public_recurrent_weights(module)
    try:
        weights: tuple[Any, ...] = itemgetter(*module._flat_weights_names)(module._parameters)
        return weights
    except KeyError:
        return _public_recurrent_weights(module)
