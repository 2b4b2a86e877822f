"""Finds what quantising costs, layer by layer."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

from torch import nn

from treadle._native import Error
from treadle._report.data import QuantizedLayer
from treadle._report.error import relative_error
from treadle._torch.swap import swap
from treadle.nn._layer import Layer
from treadle.nn._stock import stock_twin

_SECONDS = 10
"""For calls with one layer quantised. The layers that err most come first."""
_FEWEST_TRIED = 5

# Gets a layer's name, its result in int8 and that in float. It returns the one to go on with.
_Choice = Callable[[str, Any, Any], Any]


def costs(
    model: nn.Module, call: Callable[[], Any], expected: Any, quantize: str
) -> tuple[tuple[QuantizedLayer, ...], tuple[str, ...]]:
    """The quantised layers, the costliest first, and the names of those that stay in float.

    `call` runs `model`, which is in float and frozen, and gives `expected`.
    """
    twins, in_float = _quantized_twins(model, quantize)
    own: dict[str, float] = {}

    def measure(name: str, actual: Any, exact: Any) -> Any:
        own[name] = max(own.get(name, 0), relative_error(actual, exact) or 0)
        return exact

    with _beside(model, twins, measure):
        call()
    effects: dict[str, float | None] = {}
    deadline = time.perf_counter() + _SECONDS
    for name in sorted(own, key=own.__getitem__, reverse=True):
        if len(effects) >= _FEWEST_TRIED and time.perf_counter() > deadline:
            break
        with _beside(model, {name: twins[name]}, lambda _name, actual, _exact: actual):
            effects[name] = relative_error(call(), expected)
    layers = [QuantizedLayer(name, error, effects.get(name)) for name, error in own.items()]
    layers.sort(key=lambda layer: (layer.effect or 0, layer.error), reverse=True)
    return tuple(layers), tuple(in_float)


def _quantized_twins(model: nn.Module, quantize: str) -> tuple[dict[str, Layer], list[str]]:
    twins, in_float = {}, []
    for name, module in model.named_modules():
        swap(twin := stock_twin(module))
        if not isinstance(twin, Layer):
            continue
        twin._treadle_configure(freeze=True, fast_math=False, winograd=True, quantize=quantize)
        with contextlib.suppress(Error):
            if (packed := twin._treadle_pack()) is not None and packed.quantized:
                twins[name] = twin
            elif packed is not None:
                in_float.append(name)
    return twins, in_float


@contextlib.contextmanager
def _beside(model: nn.Module, twins: dict[str, Layer], choose: _Choice) -> Iterator[None]:
    """Runs each twin whenever its layer runs."""

    def hook(name: str) -> Callable[..., Any]:
        return lambda _, args, kwargs, exact: choose(
            name, twins[name].forward(*args, **kwargs), exact
        )

    with contextlib.ExitStack() as hooks:
        for name in twins:
            module = model.get_submodule(name)
            hooks.enter_context(
                module.register_forward_hook(hook(name), prepend=True, with_kwargs=True)
            )
        yield
