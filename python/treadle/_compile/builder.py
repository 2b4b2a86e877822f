"""What a node translates to: a few steps, as plain data, from which any Program can be made."""

import struct
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from math import inf, prod
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from treadle._bridge.precision import DATA_TYPES
from treadle._compile.formulas import Formula, Size, UnsupportedError, formula, names_in
from treadle._compile.options import Options
from treadle._native import Function, Quantize

_MAX_RANK = 8

Shape = tuple[Size, ...]


@dataclass(eq=False)
class Value:
    dtype: torch.dtype
    shape: Shape
    node: Node | None = None  # If it is that node's result.
    converted: bool = False  # Whether PyTorch first casts the node's result to `dtype`.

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


class Switch(NamedTuple):
    """Stands for a product's math, which is chosen on each call. These are `choose_math`'s."""

    dtype: torch.dtype
    fast_math: bool | None
    family: str
    quantize: str | None


class Start(NamedTuple):
    """An attribute that is a size."""

    size: Formula


class Step(NamedTuple):
    # A static method of `Operation`, or "same" if the output is the input under another name.
    kind: str
    attributes: tuple[Any, ...]
    inputs: tuple[Value | None, ...]
    outputs: tuple[Value, ...]


class Builder:
    """Collects the steps of one node. Each method raises UnsupportedError if Treadle cannot."""

    def __init__(self, options: Options, symbols: Collection[str], result: Any) -> None:
        self.options = options
        self.quantize = options.quantize  # The node itself may ask for it too.
        self.result = result  # The types and shapes to arrive at: a Value, or a list of them.
        self.steps: list[Step] = []
        self.frozen: list[Value | None] = []  # Weights that the node itself says are frozen.
        self._symbols = symbols

    def add_many(
        self, kind: str, attributes: Sequence[Any], inputs: Sequence[Any], outputs: Sequence[Value]
    ) -> None:
        for value in (*inputs, *outputs):
            if value is not None:
                self.check(value)
        self.steps.append(Step(kind, tuple(attributes), tuple(inputs), tuple(outputs)))

    def add(
        self,
        kind: str,
        attributes: Sequence[Any],
        inputs: Sequence[Any],
        shape: Sequence[Size] | None = None,
        dtype: torch.dtype | None = None,
    ) -> Value:
        """By default, the output has the node's shape and the first input's type."""
        shape = self.result.shape if shape is None else tuple(shape)
        output = Value(dtype or inputs[0].dtype, shape)
        self.add_many(kind, attributes, inputs, [output])
        return output

    def check(self, value: Value) -> None:
        if not isinstance(value, Value):
            raise UnsupportedError("an operand is not a tensor")
        is_index = value.converted and value.dtype is torch.int64
        if value.dtype not in DATA_TYPES and not is_index:
            raise UnsupportedError(f"{_name_of(value.dtype)} is not supported")
        if value.rank > _MAX_RANK:
            raise UnsupportedError(f"a tensor has more than {_MAX_RANK} axes")
        for size in value.shape:
            if not isinstance(size, int):
                self.formula(size)
            elif size == 0:
                raise UnsupportedError("a tensor is empty")

    def formula(self, size: Size) -> Formula:
        result = formula(size)
        if not all(name in self._symbols for name in names_in(result)):
            raise UnsupportedError("a size depends on the data")
        return result

    def switch(self, dtype: torch.dtype, family: str, fast_math: bool | None = None) -> Switch:
        fast_math = self.options.fast_math if fast_math is None else fast_math
        return Switch(dtype, fast_math, family, self.quantize)

    def layer_switch(
        self, dtype: torch.dtype, family: str, fast_math: bool | None
    ) -> tuple[Switch, Quantize]:
        """The first two attributes of a step that has weights."""
        return self.switch(dtype, family, fast_math), Quantize[self.quantize or "none"]

    def reshape(self, value: Value, shape: Sequence[Size]) -> Value:
        return value if value.shape == tuple(shape) else self.add("reshape", (), [value], shape)

    def expand(self, value: Value, shape: Sequence[Size]) -> Value:
        return value if value.shape == tuple(shape) else self.add("expand", (), [value], shape)

    def permute(self, value: Value, axes: Sequence[int]) -> Value:
        axes = [axis % value.rank for axis in axes]
        if axes == sorted(axes):
            return value
        return self.add("permute", [axes], [value], [value.shape[axis] for axis in axes])

    def transpose(self, value: Value, first: int = -2, second: int = -1) -> Value:
        axes = list(range(value.rank))
        if value.rank > 1:
            axes[first], axes[second] = axes[second], axes[first]
        return self.permute(value, axes)

    def slice(self, value: Value, axis: int, start: Size, count: Size, step: int = 1) -> Value:
        axis %= value.rank
        shape = (*value.shape[:axis], count, *value.shape[axis + 1 :])
        if shape == value.shape:
            return value
        return self.add("slice", (axis, Start(self.formula(start)), step), [value], shape)

    def as_rows(self, value: Value, axes: int = 1) -> Value:
        """Its last `axes` become the columns."""
        return self.reshape(value, (prod(value.shape[:-axes]), prod(value.shape[-axes:])))

    def operand(self, operand: Any) -> Value:
        """Of elementwise work: any tensor or number."""
        if isinstance(operand, Symbolic):
            return Value(torch.float32, (), operand.node, converted=True)
        if isinstance(operand, int | float):
            return self.add("constant", [rounded(operand)], [], (), torch.float32)
        if not isinstance(operand, Value) or operand.dtype.is_complex:
            raise UnsupportedError("complex numbers are not supported")
        if operand.dtype in DATA_TYPES:
            return operand
        return Value(torch.float32, operand.shape, operand.node, converted=True)

    def promoted(self, operand: Any) -> Any:
        """Rounded to the type of the node's result, as PyTorch's type promotion does."""
        dtype = self.result.dtype
        if isinstance(operand, int | float):
            return rounded(operand, dtype)
        return operand if dtype is torch.float32 else self.cast(self.operand(operand), dtype)

    def apply(self, name: str, *operands: Any) -> Value:
        """One of `Function`. The result is float32, as are all values on the way to a node's."""
        values = [self.operand(operand) for operand in operands]
        return self.add("function", [Function[name]], values, _broadcast(values), torch.float32)

    def activate(self, activation: object, operand: Any) -> Value:
        value = self.operand(operand)
        return self.add("activation", [activation], [value], value.shape, torch.float32)

    def cast(self, value: Value, dtype: torch.dtype) -> Value:
        if value.dtype is dtype:
            return value
        last = self.steps[-1] if self.steps else None
        if last is not None and last.outputs == (value,) and last.kind in ELEMENTWISE:
            value.dtype = dtype
            self.check(value)
            return value
        # Widening rounds too, since a fused chain holds its bf16 values in float32.
        narrow = value.dtype if dtype is torch.float32 else dtype
        require(narrow in _ROUNDINGS, f"{_name_of(narrow)} is not supported")
        return self.add("function", [_ROUNDINGS[narrow]], [value], value.shape, dtype)


_ROUNDINGS = {torch.bfloat16: Function.round_to_bf16, torch.float16: Function.round_to_f16}
ELEMENTWISE = ("function", "activation", "constant")
VIEWS = ("reshape", "permute", "slice", "expand")


class Translator(NamedTuple):
    """`function(builder, *arguments)` takes all of the schema's arguments, in its order."""

    function: Callable[..., Any]
    takes_symbols: bool  # Whether its numbers may be Symbolic.
    is_free: bool  # A view or a constant, which is made again wherever it is needed.


TRANSLATORS: dict[object, Translator] = {}


def translates(
    *names: str, symbols: bool = False, free: bool = False
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A name is such as "add.Tensor", "relu" or "treadle::linear"."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        for name in names:
            space, _, rest = name.rpartition("::")
            packet, _, overload = rest.partition(".")
            op = getattr(
                getattr(getattr(torch.ops, space or "aten"), packet), overload or "default"
            )
            TRANSLATORS[op] = Translator(function, symbols, free)
        return function

    return register


def require(condition: object, reason: str) -> None:
    if not condition:
        raise UnsupportedError(reason)


def fixed(*numbers: Any) -> None:
    require(
        all(isinstance(number, int | float | None) for number in numbers),
        "a size or number that Treadle needs in advance varies from call to call",
    )


def same_type(*values: Value | None) -> None:
    """Fake tensors accept mixed types where the CPU's kernels raise an error."""
    types = {value.dtype for value in values if value is not None}
    require(len(types) <= 1, "its operands differ in type")


def per_axis(sizes: Sequence[int], axes: int) -> list[int]:
    return list(sizes) * axes if len(sizes) == 1 else list(sizes)


def rounded(number: float, dtype: torch.dtype = torch.float32) -> float:
    """As a tensor of that type holds it. Most of PyTorch's operators refuse one that overflows."""
    require(dtype in DATA_TYPES, f"{_name_of(dtype)} is not supported")
    overflows = torch.finfo(dtype).max < abs(number) < inf
    require(not overflows, f"a number is too large for {_name_of(dtype)}")
    if dtype is torch.float16:  # By way of float32, as in PyTorch.
        return float(struct.unpack("e", struct.pack("e", rounded(number)))[0])
    (bits,) = struct.unpack("I", struct.pack("f", number))
    if dtype is torch.bfloat16:  # The upper half, rounded to the nearest even.
        bits = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000
    return float(struct.unpack("f", struct.pack("I", bits))[0])


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _broadcast(values: Sequence[Value]) -> Shape:
    rank = max(value.rank for value in values)
    columns = zip(*((1,) * (rank - value.rank) + value.shape for value in values), strict=True)
    return tuple(next((size for size in sizes if size != 1), 1) for sizes in columns)
