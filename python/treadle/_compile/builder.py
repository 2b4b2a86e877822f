"""The native graph builder, in PyTorch's types and sizes.

A Program serves every call that passes Dynamo's guards. So the native builder gets no call to look
at, and each result's shape is a formula from the trace.
"""

from collections.abc import Callable, Collection, Sequence
from math import prod
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from treadle import _native
from treadle._bridge.precision import DATA_TYPES
from treadle._compile.errors import UnsupportedError, require
from treadle._compile.formulas import Applied, Formula, Size, formula, names_in
from treadle._compile.options import Options
from treadle._compile.values import (
    ALL_TYPES,
    INTEGER_TYPES,
    Shape,
    Symbolic,
    Value,
    as_integer,
    broadcast,
    name_of,
    rounded,
)
from treadle._native import DataType, Expr, Function, Math, Operation, Quantize, ScalarFunction

_MAX_RANK = 8
_ROUNDINGS = {torch.bfloat16: Function.round_to_bf16, torch.float16: Function.round_to_f16}

# A node's kind is the static method of `Operation` that describes it. A gradient's goes on with a
# method of that operation, as in "pool.gradient".
ELEMENTWISE = ("function", "activation", "activation_gradient", "constant")
VIEWS = ("reshape", "permute", "slice", "expand")
SCALAR = ("scalar", "gather", "fold", "iota")  # These have no vector kernels.
_WITH_INDICES_OR_SEEDS = (
    *("pool", "pool.gradient", "embedding_gradient"),
    *("training_attention", "training_attention.gradient"),
)
_OF_ANY_TYPE = (*VIEWS, *SCALAR, *ELEMENTWISE, *_WITH_INDICES_OR_SEEDS, "concat", "index_copy")


class MathRequest(NamedTuple):
    """The arguments of `choose_math`, which picks a product's math on each call."""

    dtype: torch.dtype
    fast_math: bool | None
    family: str
    quantize: str | None


class Builder:
    """Each method raises UnsupportedError if Treadle cannot."""

    def __init__(
        self, options: Options, names: Collection[str], choose: Callable[[MathRequest], Math]
    ) -> None:
        """`names` are those of the graph's symbols."""
        self.native = _native.Builder()
        self.options = options
        self.tensors: dict[Node, Expr] = {}
        self.parts: dict[Node, list[Value]] = {}  # Of the nodes that have several results.
        # What it has been asked for so far.
        self.inputs: dict[Node, Value] = {}
        self.symbols: list[Formula] = []
        self.math_requests: list[MathRequest] = []
        self.kinds: set[str] = set()
        self.has_scalar_work = False  # Other than conversions.
        self.frozen: list[Value | None] = []  # Weights that a node itself says are frozen.
        self._names = names
        self._choose = choose
        self._sizes: dict[Formula, int] = {}
        self._integers: dict[tuple[torch.dtype, int], Expr] = {}
        self.begin(None, "")

    def begin(self, result: Any, label: str) -> None:
        """Starts on a node. `result` describes its traced result: a Value, or a list of them."""
        self.result = result
        self.uses_extra_results = False  # Whether any result but the first is used.
        self.quantize = self.options.quantize  # The node itself may ask for it too.
        self._last_chain: Value | None = None
        self.native.set_label(label)

    def formula(self, size: Size) -> Formula:
        result = formula(size)
        require(all(name in self._names for name in names_in(result)), "a size depends on the data")
        return result

    def size(self, size: Size) -> int:
        """Its number in the native builder."""
        return self.number_of(self.formula(size))

    def number_of(self, size: Formula) -> int:
        if size not in self._sizes:
            if isinstance(size, Applied):
                operands = self.number_of(size.left), self.number_of(size.right)
                self._sizes[size] = self.native.apply(size.arithmetic, *operands)
            elif isinstance(size, int):
                self._sizes[size] = self.native.size(size)
            else:
                self._sizes[size] = self.native.symbol(len(self.symbols))
                self.symbols.append(size)
        return self._sizes[size]

    def add_input(self, node: Node, value: Value, is_frozen: bool = False) -> None:
        self.tensors[node] = self.native.input(self._typed(value), is_frozen)
        self.inputs[node] = value

    def expr(self, value: Value) -> Expr:
        """An operand that no earlier node has made becomes an input."""
        if isinstance(value.source, Expr):
            return value.source
        assert value.source is not None
        if value.source not in self.tensors:
            self.add_input(value.source, value)
        return self.tensors[value.source]

    def add_many(
        self, kind: str, attributes: Sequence[Any], inputs: Sequence[Any], results: Sequence[Value]
    ) -> list[Value]:
        for value in (*inputs, *results):
            if value is not None:
                self.check(value, integers=kind in _OF_ANY_TYPE)
        self.has_scalar_work |= kind in SCALAR
        return self._add_node(kind, attributes, inputs, results)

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
        return self.add_many(kind, attributes, inputs, [Value(dtype or inputs[0].dtype, shape)])[0]

    def _add_node(
        self, kind: str, attributes: Sequence[Any], inputs: Sequence[Any], results: Sequence[Value]
    ) -> list[Value]:
        chosen = [
            self._math(each) if isinstance(each, MathRequest) else each for each in attributes
        ]
        name, _, method = kind.partition(".")
        operation = getattr(Operation, name)(*chosen)
        made = self.native.add_node(
            getattr(operation, method)() if method else operation,
            [value and self.expr(value) for value in inputs],
            [self._typed(result) for result in results],
        )
        outputs = [Value(each.dtype, each.shape, x) for each, x in zip(results, made, strict=True)]
        self.kinds.add(kind)
        self._last_chain = outputs[0] if kind in ELEMENTWISE else None
        return outputs

    def _math(self, request: MathRequest) -> Math:
        self.math_requests.append(request)
        return self._choose(request)

    def _typed(self, value: Value) -> tuple[DataType, list[int]]:
        require(value.dtype in ALL_TYPES, f"{name_of(value.dtype)} is not supported")
        require(value.rank <= _MAX_RANK, f"a tensor has more than {_MAX_RANK} axes")
        require(0 not in value.shape, "a tensor is empty")
        return ALL_TYPES[value.dtype], [self.size(size) for size in value.shape]

    def check(self, value: Value, *, integers: bool = False) -> None:
        """That it is a tensor of floats, or with `integers` also of those or of bools."""
        require(isinstance(value, Value), "an operand is not a tensor")
        is_known = value.dtype in DATA_TYPES or (integers and value.dtype in INTEGER_TYPES)
        require(is_known, f"{name_of(value.dtype)} is not supported")
        self._typed(value)

    def math_request(
        self, dtype: torch.dtype, family: str, fast_math: bool | None = None
    ) -> MathRequest:
        fast_math = self.options.fast_math if fast_math is None else fast_math
        return MathRequest(dtype, fast_math, family, self.quantize)

    def math_and_quantize(
        self, dtype: torch.dtype, family: str, fast_math: bool | None
    ) -> tuple[MathRequest, Quantize]:
        """The first two attributes of a node that has weights."""
        return self.math_request(dtype, family, fast_math), Quantize[self.quantize or "none"]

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
        return self.add("slice", (axis, self.size(start), step), [value], shape)

    def as_rows(self, value: Value, axes: int = 1) -> Value:
        """Its last `axes` become the columns."""
        return self.reshape(value, (prod(value.shape[:-axes]), prod(value.shape[-axes:])))

    def integer(self, size: Size, dtype: torch.dtype = torch.int64) -> Value:
        """A tensor without axes, which may hold a size."""
        key = dtype, self.size(size)
        if key not in self._integers:
            self._integers[key] = self.native.integer(ALL_TYPES[dtype], key[1])
        return Value(dtype, (), self._integers[key])

    def iota(self, count: Size, axes_after: int = 0) -> Value:
        """0 to `count` - 1, along the first of its axes."""
        return self.reshape(
            self.add("iota", (), [], [count], torch.int64), (count, *[1] * axes_after)
        )

    def scalar(self, name: str, *values: Value, dtype: torch.dtype = torch.int64) -> Value:
        """One of `ScalarFunction`. It computes in 64 bits, and an integer result wraps around."""
        return self.add("scalar", [ScalarFunction[name]], values, broadcast(values), dtype)

    def converted(self, operand: Any, dtype: torch.dtype) -> Value:
        """Any tensor or number, in any type. Floats do not become integers here."""
        if isinstance(operand, Value):
            if operand.dtype is dtype or {operand.dtype, dtype} <= DATA_TYPES.keys():
                return self.cast(operand, dtype)
            loses_fraction = operand.dtype.is_floating_point and not dtype.is_floating_point
            require(not loses_fraction or dtype is torch.bool, "it rounds a float")
            self.check(result := Value(dtype, operand.shape), integers=True)
            return self._add_node("scalar", [ScalarFunction.cast], [operand], [result])[0]
        if dtype in DATA_TYPES:
            return self.cast(self.operand(operand), dtype)
        self.check(Value(dtype, ()), integers=True)
        if isinstance(operand, Symbolic):
            is_size = operand.dtype is torch.int64 and dtype in (torch.int32, torch.int64)
            require(is_size, "one of its numbers varies from call to call")
            return self.integer(operand.size, dtype)
        require(isinstance(operand, int | float), "complex numbers are not supported")
        return self.integer(as_integer(operand, dtype), dtype)

    def operand(self, operand: Any) -> Value:
        """Of elementwise work on floats: any tensor or number."""
        if isinstance(operand, Symbolic):
            if operand.dtype is torch.int64 and self._has_formula(operand.size):
                return self.integer(operand.size, torch.float32)
            return Value(torch.float32, (), operand.node)  # Python makes a tensor of it.
        if isinstance(operand, int | float):
            return self.add("constant", [rounded(operand)], [], (), torch.float32)
        is_real = isinstance(operand, Value) and not operand.dtype.is_complex
        require(is_real, "complex numbers are not supported")
        value: Value = operand
        return value if value.dtype in DATA_TYPES else self.converted(value, torch.float32)

    def _has_formula(self, size: Size) -> bool:
        try:
            self.formula(size)
        except UnsupportedError:
            return False
        return True

    def promoted(self, operand: Any) -> Any:
        """Rounded to the type of the node's result, as PyTorch's type promotion does."""
        dtype = self.result.dtype
        if isinstance(operand, int | float):
            return rounded(operand, dtype)
        return operand if dtype is torch.float32 else self.cast(self.operand(operand), dtype)

    def apply(self, name: str, *operands: Any) -> Value:
        """One of `Function`. The result is float32, as are all values on the way to a node's."""
        is_mask = [isinstance(each, Value) and each.dtype is torch.bool for each in operands]
        values = [x if mask else self.operand(x) for x, mask in zip(operands, is_mask, strict=True)]
        return self.add("function", [Function[name]], values, broadcast(values), torch.float32)

    def activate(self, activation: object, operand: Any) -> Value:
        value = self.operand(operand)
        return self.add("activation", [activation], [value], value.shape, torch.float32)

    def through_activation(self, activation: object, gradient: Value, x: Value) -> Value:
        """The gradient by `x`, from that by its activation."""
        operands = [self.operand(gradient), self.operand(x)]
        shape = broadcast(operands)
        return self.add("activation_gradient", [activation], operands, shape, torch.float32)

    def cast(self, value: Value, dtype: torch.dtype, shape: Shape | None = None) -> Value:
        """Between float types. A chain that was just added writes that type and `shape` itself."""
        result = Value(dtype, value.shape if shape is None else shape)
        if value is self._last_chain and (dtype, result.shape) != (value.dtype, value.shape):
            self.check(result)
            made = self.native.repeat_node(self.expr(value), self._typed(result))
            self._last_chain = Value(dtype, result.shape, made)
            return self._last_chain
        if value.dtype is dtype:
            return value
        # Widening rounds too, since a fused chain holds its bf16 values in float32.
        narrow = value.dtype if dtype is torch.float32 else dtype
        require(narrow in _ROUNDINGS, f"{name_of(narrow)} is not supported")
        return self.add("function", [_ROUNDINGS[narrow]], [value], result.shape, dtype)
