"""Turns `requires_grad` off for freezing, and back on.

Each module keeps the names of its parameters that were trainable. Names, unlike the parameters
themselves, last through copying and `load_state_dict(assign=True)`.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy
from torch.nn.utils import parametrize

_WERE_TRAINABLE = "_treadle_were_trainable"


def turn_gradients_off(included: Iterable[nn.Module], excluded: Iterable[nn.Module]) -> None:
    """A parameter that an excluded module shares stays trainable."""
    kept = {id(parameter) for module in excluded for parameter in module.parameters(recurse=False)}
    # Listed first, so that every owner of a tied parameter remembers it.
    trainable = [
        (module, name, parameter)
        for module in included
        for name, parameter in _own_parameters(module).items()
        if parameter.requires_grad and id(parameter) not in kept and not is_lazy(parameter)
    ]
    for module, name, parameter in trainable:
        parameter.requires_grad = False
        vars(module)[_WERE_TRAINABLE] = (*vars(module).get(_WERE_TRAINABLE, ()), name)


def turn_gradients_on(module: nn.Module) -> None:
    """If a parameter is gone, as after pruning, those that replace it become trainable."""
    were_trainable = vars(module).pop(_WERE_TRAINABLE, ())
    parameters = _own_parameters(module)
    replaced = {_tensor_name(name) for name in were_trainable if name not in parameters}
    for name, parameter in parameters.items():
        if name in were_trainable or _tensor_name(name) in replaced:
            with torch.inference_mode(parameter.is_inference()):
                parameter.requires_grad = True


def _own_parameters(module: Any) -> dict[str, nn.Parameter]:
    """The originals of a parametrized weight count as its module's, as in "weight.original0"."""
    if isinstance(module, parametrize.ParametrizationList):
        return {}
    parameters = dict(module.named_parameters(recurse=False))
    if parametrize.is_parametrized(module):
        for name, originals in module.parametrizations.items():
            parameters.update(originals.named_parameters(name, recurse=False))
    return parameters


def _tensor_name(parameter_name: str) -> str:
    """Pruning, and the older spectral norm, make "weight" from "weight_orig"."""
    return parameter_name.partition(".")[0].removesuffix("_orig")
