"""A report runs copies, so that nothing it does can change the caller's model or arguments."""

import copy
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_Value = TypeVar("_Value")


class _Detaching(TorchFunctionMode):
    """`deepcopy` refuses a tensor that autograd made, such as a pruned weight."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return function(*args, **kwargs or {})


def copy_of(value: _Value, shared: Iterable[object] = ()) -> _Value:
    with _Detaching():
        return copy.deepcopy(value, {id(part): part for part in shared})


def copy_of_model(model: nn.Module, shared: Iterable[object] = ()) -> nn.Module:
    """Attributes that cannot be copied, such as locks and open files, are shared."""
    modules = list(model.modules())
    known = {id(part): part for part in (*modules, *model.parameters(), *model.buffers())}
    attributes = [value for module in modules for value in vars(module).values()]
    with _Detaching():
        fixed = [value for value in attributes if not _can_copy(value, known)]
    return copy_of(model, [*shared, *fixed])


def _can_copy(value: object, known: dict[int, Any]) -> bool:
    count = len(known)
    try:
        copy.deepcopy(value, known)
    except Exception:
        # Half a copy would let a second holder of the value pass.
        for key in list(known)[count:]:
            del known[key]
        return False
    return True
