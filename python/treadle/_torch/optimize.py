"""`optimize` and `restore`."""

import os
import warnings
from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path
from typing import Literal, TypeVar

from torch import Tensor, nn

from treadle._bridge import frozen, watching
from treadle._bridge.moving import align_weights
from treadle._bridge.precision import BetterInPyTorchError
from treadle._bridge.routing import is_dense_on_cpu
from treadle._compile.in_place import compile_in_place
from treadle._compile.instance_forward import InstanceForward
from treadle._compile.options import Options, check_flag
from treadle._native import Error, release_kept_memory
from treadle._torch import coverage
from treadle._torch.swap import swap
from treadle._torch.trainable import turn_gradients_off, turn_gradients_on
from treadle.nn._layer import Layer
from treadle.nn._stock import unswap

_Model = TypeVar("_Model", bound=nn.Module)


def optimize(
    model: _Model,
    *,
    freeze: bool = False,
    fast_math: bool | None = None,
    winograd: bool = True,
    quantize: Literal["int8", "int4"] | None = None,
    exclude: str | Iterable[str] = (),
    compile: bool = False,
    cache: str | os.PathLike[str] | None = None,
) -> _Model:
    """Runs the model's layers on Treadle. Works in place, and returns the model.

    Calling it again replaces the earlier settings, and packs frozen weights afresh.

    Args:
        model: Its parameters, hooks and `state_dict` keys stay as they are.
        freeze: For inference. Packs the weights now, and turns their `requires_grad` off.
        fast_math: Lets float32 be multiplied in bfloat16, on a CPU with instructions for it.
            None follows PyTorch's `fp32_precision` switches, call by call.
        winograd: Allows Winograd's algorithm in convolutions.
        quantize: "int8" multiplies in 8 bits, with no calibration. It needs `freeze`. Tensors keep
            their types, and a layer that would gain neither time nor memory stays in float.
            "int4" also keeps the weights of linear layers in 4 bits, which errs far more.
        exclude: Patterns, such as "*.lora_*", for the names in `model.named_modules()`.
            A module that matches is left to PyTorch and not frozen, with all that is inside it.
        compile: Runs whole graphs, folded and fused, for inputs of any size. The first call
            compiles, and packs frozen weights.
        cache: A folder that keeps the graphs, so that a later process skips the compiling. It
            needs `compile`. What it holds is run, so trust it as you do code.
    """
    _check_model(model)
    options = Options(freeze, fast_math, winograd, quantize)
    check_flag("compile", compile)
    folder = _cache_folder(cache, compile)
    excluded = _excluded_modules(model, [exclude] if isinstance(exclude, str) else list(exclude))
    included = [module for module in model.modules() if module not in excluded]

    restore(model)
    if compile:
        # Stock layers make the same graph with fewer guards. But packed sequences break a graph.
        _swap_layers(model, [each for each in included if isinstance(each, nn.RNNBase)], options)
        align_weights(included, model)
        compile_in_place(model, excluded, options, folder)
    else:
        _swap_layers(model, included, options)
    if freeze:
        watching.prepare(chain.from_iterable(map(_own_tensors, included)))
        turn_gradients_off(included, excluded)
        for name, module in model.named_modules():
            if isinstance(module, Layer) and module not in excluded and not compile:
                _pack(name, module)
    if (message := coverage.advice(included, compiled=compile)) is not None:
        warnings.warn(message, stacklevel=2)
    return model


def restore(model: _Model) -> _Model:
    """Undoes `optimize`, frees the packed weights and programs' scratch, and returns the model."""
    _check_model(model)
    frozen.forget((*model.parameters(), *model.buffers()))
    release_kept_memory()
    for module in model.modules():
        if isinstance(module, Layer):
            module._treadle_reset()
            unswap(module)
        InstanceForward.remove_from(module)
        turn_gradients_on(module)
    return model


def _swap_layers(model: nn.Module, included: list[nn.Module], options: Options) -> None:
    # Attention reads the weights of its output projection, and never calls it.
    uncalled = {module.out_proj for module in included if isinstance(module, nn.MultiheadAttention)}
    for module in included:
        if module not in uncalled:
            swap(module)
    layers = [module for module in included if isinstance(module, Layer)]
    align_weights(layers, model)
    for layer in layers:
        layer._treadle_configure(**vars(options))


def _own_tensors(module: nn.Module) -> Iterable[Tensor]:
    return (*module.parameters(recurse=False), *module.buffers(recurse=False))


def _pack(name: str, layer: Layer) -> None:
    try:
        layer._treadle_pack()
    except BetterInPyTorchError:
        pass
    except Error as refusal:
        # Empty and sparse weights, and those on other devices, are meant to be PyTorch's.
        if all(is_dense_on_cpu(weight) and weight.numel() for weight in layer.parameters()):
            label = f"layer {name!r}" if name else type(layer).__name__
            warnings.warn(f"{label} cannot be frozen: {refusal}", stacklevel=3)


def _cache_folder(cache: object, compile: bool) -> str | None:
    if cache is None:
        return None
    if not isinstance(cache, str | os.PathLike):
        raise TypeError(f"cache is {cache!r}, expected the path of a folder, or None")
    if not compile:
        raise ValueError("cache needs compile=True: it keeps compiled graphs")
    if not os.fspath(cache) or "\0" in os.fspath(cache) or os.path.isfile(cache):  # noqa: PTH113
        raise ValueError(f"cache is {os.fspath(cache)!r}, expected the path of a folder")
    return str(Path(cache).expanduser().absolute())  # The process may change its directory.


def _check_model(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is {type(model).__name__}, expected a torch.nn.Module")


def _excluded_modules(model: nn.Module, patterns: list[str]) -> set[nn.Module]:
    named = list(model.named_modules(remove_duplicate=False))
    excluded: set[nn.Module] = set()
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise TypeError(f"exclude holds {type(pattern).__name__}, expected patterns of names")
        matches = [module for name, module in named if fnmatchcase(name, pattern)]
        if not matches:
            warnings.warn(f"exclude pattern {pattern!r} matches no module's name", stacklevel=3)
        excluded.update(inner for module in matches for inner in module.modules())
    return excluded
