"""The checks that translations share. Each raises UnsupportedError."""

from typing import Any

from treadle._compile.errors import require
from treadle._compile.values import Value


def require_fixed(*numbers: Any) -> None:
    require(
        all(isinstance(number, int | float | None) for number in numbers),
        "a size or number that Treadle needs in advance varies from call to call",
    )


def require_same_type(*values: Value | None) -> None:
    """Fake tensors accept mixed types where the CPU's kernels raise an error."""
    types = {value.dtype for value in values if value is not None}
    require(len(types) <= 1, "its operands differ in type")
