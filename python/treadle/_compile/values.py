"""The tensors and numbers that translations work on, and PyTorch's rules for their types."""

import functools
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from treadle._bridge.precision import DATA_TYPES
from treadle._compile.errors import require
from treadle._compile.formulas import Size
from treadle._native import DataType, Expr

INTEGER_TYPES = {
    torch.bool: DataType.bool,
    torch.uint8: DataType.u8,
    torch.int8: DataType.s8,
    torch.int16: DataType.s16,
    torch.int32: DataType.s32,
    torch.int64: DataType.s64,
}
# A Program reads float64 only to convert it.
ALL_TYPES = {**DATA_TYPES, **INTEGER_TYPES, torch.float64: DataType.f64}

Shape = tuple[Size, ...]


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor with the sizes that PyTorch traced. With no source, it only describes one."""

    dtype: torch.dtype
    shape: Shape
    source: Node | Expr | None = None  # An operand's node, or what a builder made.

    @property
    def node(self) -> Node | None:
        return self.source if isinstance(self.source, Node) else None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_fixed(self) -> bool:
        return all(isinstance(size, int) for size in self.shape)


class Symbolic(NamedTuple):
    """An argument that is a number, and is known only when the graph is called."""

    node: Node
    size: Size
    dtype: torch.dtype  # As type promotion sees it.


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def broadcast(values: Sequence[Value]) -> Shape:
    rank = max(value.rank for value in values)
    columns = zip(*((1,) * (rank - value.rank) + value.shape for value in values), strict=True)
    return tuple(next((size for size in sizes if size != 1), 1) for sizes in columns)


def type_of(operand: Any) -> torch.dtype:
    if isinstance(operand, Value | Symbolic):
        return operand.dtype
    require(isinstance(operand, int | float), "complex numbers are not supported")
    return {bool: torch.bool, int: torch.int64}.get(type(operand), torch.get_default_dtype())


def common_type(*operands: Any) -> torch.dtype:
    """A number, or a tensor without axes, counts only if it is of a higher kind than the rest."""
    types = [type_of(operand) for operand in operands]
    require(all(dtype in ALL_TYPES for dtype in types), "an operand's type is not supported")
    standings = [
        (dtype.is_floating_point, dtype is not torch.bool, is_tensor, is_tensor and each.rank > 0)
        for each, dtype in zip(operands, types, strict=True)
        for is_tensor in [isinstance(each, Value)]
    ]
    pairs = zip(types, standings, strict=True)
    return functools.reduce(
        torch.promote_types, [dtype for dtype, standing in pairs if standing == max(standings)]
    )


def rounded(number: float, dtype: torch.dtype = torch.float32) -> float:
    """As a tensor of that type holds it. Most of PyTorch's operators refuse one that overflows."""
    require(dtype in DATA_TYPES, f"{name_of(dtype)} is not supported")
    overflows = torch.finfo(dtype).max < abs(number) < inf
    require(not overflows, f"a number is too large for {name_of(dtype)}")
    if dtype is torch.float16:  # By way of float32, as in PyTorch.
        return float(struct.unpack("e", struct.pack("e", rounded(number)))[0])
    (bits,) = struct.unpack("I", struct.pack("f", number))
    if dtype is torch.bfloat16:  # The upper half, rounded to the nearest even.
        bits = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000
    return float(struct.unpack("f", struct.pack("I", bits))[0])


def as_integer(number: float, dtype: torch.dtype) -> int:
    """PyTorch's operators differ in what they do with a number that the type cannot hold."""
    if dtype is torch.bool:
        return int(bool(number))
    limits = torch.iinfo(dtype)
    fits = limits.min <= number <= limits.max and number == int(number)
    require(fits, f"a number does not fit {name_of(dtype)}")
    return int(number)
