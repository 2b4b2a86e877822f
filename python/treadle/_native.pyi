"""The extension. A target is an array to write, or a function that makes one from its sizes."""

import enum
from collections.abc import Sequence
from types import FrameType
from typing import Any, TypeAlias

_Activation: TypeAlias = str | tuple[str, float, float] | None
# The cell's name, the number of weights of each direction of a layer, and `bidirectional`.
_RnnLayout: TypeAlias = tuple[str, int, bool]
# Lengths, batch sizes, dropout and its seed.
_RnnExtras: TypeAlias = tuple[Sequence[int], Sequence[int], float, int] | None
# Stride, dilation, padding, padding_end, output_padding, groups, transposed and winograd.
_ConvForm: TypeAlias = tuple[object, ...]

class Error(ValueError): ...

class DataType(enum.Enum):
    f32 = 0
    bf16 = 1
    f16 = 2

class Math(enum.Enum):
    f32 = 0
    bf16 = 1
    fast = 2
    f16 = 3

class Arithmetic(enum.Enum):
    add = ...
    multiply = ...
    divide = ...
    remainder = ...
    minimum = ...
    maximum = ...

class Function(enum.Enum):
    copy = ...
    round_to_bf16 = ...
    round_to_f16 = ...
    negate = ...
    abs = ...
    sqrt = ...
    exp = ...
    log = ...
    erf = ...
    add = ...
    subtract = ...
    multiply = ...
    divide = ...
    maximum = ...
    minimum = ...
    less = ...
    select = ...

class PoolKind(enum.Enum):
    max = ...
    average = ...

class PadMode(enum.Enum):
    constant = ...
    reflect = ...
    replicate = ...

class ResizeMode(enum.Enum):
    nearest = ...
    nearest_exact = ...
    linear = ...

class Allocator:
    def __init__(self, function: object, dtype: object, channels_last: bool = False, /) -> None: ...
    def __call__(self, *sizes: int) -> Any: ...

class PackedConv:
    @property
    def nbytes(self) -> int: ...
    @property
    def _output_type(self) -> DataType: ...

class PackedLinear:
    @property
    def nbytes(self) -> int: ...
    @property
    def _output_type(self) -> DataType: ...

class PackedRnn:
    @property
    def nbytes(self) -> int: ...
    @property
    def _output_type(self) -> DataType: ...
    @property
    def _is_lstm(self) -> bool: ...

class OpenCall:
    def has_returned(self) -> bool: ...

class Frozen:
    packed: object
    def __init__(
        self, tensors: tuple[object, ...], counter: str, mode: object, writers: list[OpenCall], /
    ) -> None: ...
    @property
    def place(self) -> int: ...
    @property
    def mode(self) -> Any: ...
    def has_same_weights(self, other: Frozen, /) -> bool: ...

class Operation:
    """Made by its static methods, one for each of src/graph/operations.hpp."""

class Graph:
    def constant(self, value: int, /) -> int: ...
    def symbol(self, place: int, /) -> int: ...
    def apply(self, arithmetic: Arithmetic, left: int, right: int, /) -> int: ...
    def add_value(self, type: DataType, shape: Sequence[int], /) -> int: ...
    def add_input(self, type: DataType, shape: Sequence[int], frozen: bool, /) -> int: ...
    def add_node(
        self, operation: Operation, inputs: Sequence[int], outputs: Sequence[int], label: str, /
    ) -> None: ...
    def add_output(self, value: int, /) -> None: ...

class Host:
    def __init__(
        self,
        entries: dict[int, tuple[Frozen, ...]],
        mode: object,
        packed: object,
        align: object,
        allocate: object,
        dtypes: tuple[object, ...],
        /,
    ) -> None: ...

class Program:
    def __init__(
        self,
        graph: Graph,
        strides: Sequence[Sequence[int]],
        lasting: Sequence[bool],
        index_count: int,
        host: Host,
        /,
    ) -> None: ...
    def run(self, arguments: tuple[object, ...], threads: int, /) -> list[Any]: ...
    def profile(
        self, arguments: tuple[object, ...], threads: int, /
    ) -> tuple[list[Any], list[tuple[Any, ...]], dict[int, int]]: ...

def version() -> str: ...
def isa() -> str: ...
def cache_stats() -> tuple[int, int, int, int, int, int]: ...
def set_cache_limit(limit: int, /) -> None: ...
def clear_cache() -> None: ...
def environment_allows_bf16() -> bool: ...
def call_counts() -> dict[str, int]: ...
def hash_kind(tensor: object, /) -> int: ...
def hash_structure(version: object, /, *watched: tuple[object, ...]) -> tuple[int, int]: ...
def dense_bytes(tensor: object, limit: int, /) -> bytes | None: ...
def release_kept_memory() -> None: ...
def data_type(array: object, name: str, /) -> DataType: ...
def find_packed(
    entries: dict[int, tuple[Frozen, ...]], tensors: tuple[object, ...], mode: object, /
) -> Any: ...
def find_untrained(
    entries: dict[int, tuple[Frozen, ...]], tensors: tuple[object, ...], mode: object, /
) -> Any: ...
def connect_torch(library: str, probe: object, tensor: int, storage: int, data: int, /) -> bool: ...
def disconnect_torch() -> None: ...
def storage_address(tensor: object, /) -> int: ...
def owns_memory(tensor: object, /) -> bool: ...
def use_counts(tensors: list[Any], /) -> list[int]: ...
def mark(holders: list[Any], counts: list[int], /) -> bool: ...
def instances_of(classes: tuple[type, ...], /) -> list[Any]: ...
def open_calls() -> list[tuple[OpenCall, FrameType]]: ...
def unseen_references(targets: list[Any], /) -> list[int]: ...
def is_marked(tensor: object, /) -> bool: ...
def linear(
    input: object,
    weight: object,
    bias: object,
    activation: _Activation,
    math: Math,
    residual: object,
    preactivation: object,
    target: object,
    threads: int | None,
    /,
) -> Any: ...
def pack_linear(
    weight: object,
    bias: object,
    activation: _Activation,
    math: Math,
    output_type: DataType,
    threads: int | None,
    /,
) -> PackedLinear: ...
def packed_linear(
    input: object,
    packed: PackedLinear,
    residual: object,
    preactivation: object,
    target: object,
    threads: int | None,
    /,
) -> Any: ...
def frozen_linear(
    input: object, packed: PackedLinear, allocator: Allocator, threads: int, /
) -> Any: ...
def linear_backward(
    output_gradient: object,
    input: object,
    weight: object,
    activation: _Activation,
    math: Math,
    preactivation: object,
    targets: tuple[object, ...],
    accumulate: bool,
    threads: int | None,
    /,
) -> tuple[Any, ...]: ...
def conv(
    input: object,
    weight: object,
    bias: object,
    form: _ConvForm,
    activation: _Activation,
    math: Math,
    residual: object,
    preactivation: object,
    target: object,
    threads: int | None,
    /,
) -> Any: ...
def pack_conv(
    weight: object,
    bias: object,
    form: _ConvForm,
    activation: _Activation,
    math: Math,
    output_type: DataType,
    threads: int | None,
    /,
) -> PackedConv: ...
def packed_conv(
    input: object,
    packed: PackedConv,
    residual: object,
    preactivation: object,
    target: object,
    threads: int | None,
    /,
) -> Any: ...
def frozen_conv(
    input: object, packed: PackedConv, allocator: Allocator, threads: int, /
) -> Any: ...
def conv_backward(
    output_gradient: object,
    input: object,
    weight: object,
    form: _ConvForm,
    activation: _Activation,
    math: Math,
    preactivation: object,
    targets: tuple[object, ...],
    accumulate: bool,
    threads: int | None,
    /,
) -> tuple[Any, ...]: ...
def matmul(
    left: object, right: object, math: Math, target: object, threads: int | None, /
) -> Any: ...
def rnn(
    inputs: tuple[object, ...],
    weights: Sequence[object],
    layout: _RnnLayout,
    math: Math,
    targets: tuple[object, ...],
    one_step: bool,
    extras: _RnnExtras,
    threads: int | None,
    /,
) -> list[Any]: ...
def pack_rnn(
    weights: Sequence[object],
    layout: _RnnLayout,
    math: Math,
    output_type: DataType,
    threads: int | None,
    /,
) -> PackedRnn: ...
def packed_rnn(
    inputs: tuple[object, ...],
    packed: PackedRnn,
    targets: tuple[object, ...],
    one_step: bool,
    extras: _RnnExtras,
    threads: int | None,
    /,
) -> list[Any]: ...
def frozen_rnn(
    arguments: tuple[object, object], packed: PackedRnn, allocator: Allocator, threads: int, /
) -> Any: ...
def frozen_cell(
    arguments: tuple[object, object], packed: PackedRnn, allocator: Allocator, threads: int, /
) -> Any: ...
def rnn_backward(
    gradients: tuple[object, ...],
    sequence: object,
    workspace: object,
    weights: Sequence[object],
    layout: _RnnLayout,
    math: Math,
    output_type: DataType,
    targets: tuple[object, ...],
    one_step: bool,
    extras: _RnnExtras,
    threads: int | None,
    /,
) -> list[Any]: ...
def rnn_workspace_bytes(
    cell: str,
    input_size: int,
    hidden_size: int,
    projection_size: int,
    layers: int,
    bidirectional: bool,
    rows: int,
    /,
) -> int: ...
