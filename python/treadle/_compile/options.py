"""The keywords that `optimize`, `report` and `torch.compile`'s `options` share."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise TypeError(f"{name} is {value!r}, expected True or False")


@dataclass(frozen=True)
class Options:
    freeze: bool = False
    fast_math: bool | None = None  # None follows PyTorch's switches, call by call.
    winograd: bool = True

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name != "fast_math" or value is not None:
                check_flag(name, value)

    @classmethod
    def parse(cls, options: Mapping[str, Any] | None) -> "Options":
        names = [field.name for field in fields(cls)]
        for name in options or {}:
            if name not in names:
                raise TypeError(f"options has the key {name!r}, expected one of {', '.join(names)}")
        return cls(**options or {})
