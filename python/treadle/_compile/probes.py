"""Small experiments on the private names that the compiler uses. None of them compiles anything."""

import inspect
import pkgutil
from collections.abc import Callable
from typing import Any

import torch

from treadle._bridge.probes import zeros


def takes(*names: str) -> Callable[[Any], bool]:
    """For a function that only a trace can call: whether its parameters begin with these."""
    return lambda function: tuple(inspect.signature(function).parameters)[: len(names)] == names


def mentions(kind: type, *attributes: str) -> bool:
    """Whether the class declares or sets each of them."""
    codes = [each.__code__ for each in vars(kind).values() if inspect.isfunction(each)]
    known = {name for code in codes for name in code.co_names}
    return known.union(inspect.get_annotations(kind)).issuperset(attributes)


def sets_and_resets(config: Any, name: str, value: object) -> bool:
    before = getattr(config, name)
    reset = config._make_closure_patcher(**{name: value})()
    during = getattr(config, name)
    reset()
    return bool(during == value and getattr(config, name) == before)


def counts_changes(version: Callable[[dict[Any, Any]], int]) -> bool:
    table = {"key": 1}
    before = version(table)
    table["key"] = 2
    return before != version(table) == version(table)


def gives_data(get: Callable[[torch.Tensor], torch.Tensor]) -> bool:
    tensor = zeros(1).requires_grad_()
    return get(tensor).add_(1).item() == tensor.item() == 1


def fake_mode() -> Any:
    shapes = pkgutil.resolve_name("torch.fx.experimental.symbolic_shapes:ShapeEnv")()
    return pkgutil.resolve_name("torch._subclasses.fake_tensor:FakeTensorMode")(shape_env=shapes)


def symbolic_size(value: int) -> Any:
    return fake_mode().from_tensor(zeros(value), static_shapes=False).shape[0]
