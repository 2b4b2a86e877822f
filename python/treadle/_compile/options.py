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
    quantize: str | None = None

    def __post_init__(self) -> None:
        check_flag("freeze", self.freeze)
        check_flag("winograd", self.winograd)
        if self.fast_math is not None:
            check_flag("fast_math", self.fast_math)
        if self.quantize not in (None, "int8", "int4"):
            raise ValueError(f"quantize is {self.quantize!r}, expected 'int8', 'int4' or None")
        if self.quantize and not self.freeze:
            raise ValueError(
                "quantize needs freeze=True: weights are rounded once, as they are packed,"
                " and rounded weights cannot be trained"
            )

    @classmethod
    def parse(cls, options: Mapping[str, Any] | None) -> "Options":
        names = [field.name for field in fields(cls)]
        for name in options or {}:
            if name not in names:
                raise TypeError(f"options has the key {name!r}, expected one of {', '.join(names)}")
        return cls(**options or {})
