"""The extension. A target is an array to write, or a function that makes one from its sizes."""

import enum
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, TypeAlias

_Activation: TypeAlias = str | tuple[str, float] | tuple[str, float, float] | None
# The cell's name, the number of weights of each direction of a layer, and `bidirectional`.
_Arrays: TypeAlias = tuple[object, ...]
_NormForm: TypeAlias = tuple[str, float, int, object, bool, float]
_SoftmaxForm: TypeAlias = tuple[bool, bool, int]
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
    s8 = ...
    u8 = ...
    s16 = ...
    s32 = ...
    s64 = ...
    f64 = ...
    bool = ...

class Math(enum.Enum):
    f32 = 0
    bf16 = 1
    fast = 2
    f16 = 3

class Quantize(enum.Enum):
    none = 0
    int8 = 1
    int4 = 2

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

class ScalarFunction(enum.Enum):
    """It has more: all of src/ops/scalar/spec.hpp, by the names that profiles show."""

    cast = ...
    add = ...

class PoolKind(enum.Enum):
    max = ...
    average = ...

class NormKind(enum.Enum):
    layer = ...
    rms = ...
    group = ...
    batch = ...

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
    def quantized(self) -> bool: ...
    @property
    def _output_type(self) -> DataType: ...

class PackedLinear:
    @property
    def nbytes(self) -> int: ...
    @property
    def quantized(self) -> bool: ...
    @property
    def _output_type(self) -> DataType: ...

class PackedRnn:
    @property
    def nbytes(self) -> int: ...
    @property
    def quantized(self) -> bool: ...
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

class Expr: ...

_Typed: TypeAlias = tuple[DataType, Sequence[int]]

class Builder:
    def size(self, value: int, /) -> int: ...
    def symbol(self, place: int, /) -> int: ...
    def apply(self, arithmetic: Arithmetic, left: int, right: int, /) -> int: ...
    def set_label(self, label: str, /) -> None: ...
    def input(self, tensor: _Typed, frozen: bool, /) -> Expr: ...
    def integer(self, type: DataType, size: int, /) -> Expr: ...
    def fraction(self, value: float, /) -> Expr: ...
    def add_node(
        self, operation: Operation, inputs: Sequence[Expr | None], results: Sequence[_Typed], /
    ) -> list[Expr]: ...
    def repeat_node(self, x: Expr, result: _Typed, /) -> Expr: ...

class TensorMakers:
    def __init__(self, allocate: object, share: object, /) -> None: ...

class Host:
    def __init__(
        self,
        entries: dict[int, tuple[Frozen, ...]],
        mode: object,
        packed: object,
        align: object,
        makers: TensorMakers,
        /,
    ) -> None: ...

class Program:
    def __init__(
        self,
        builder: Builder,
        outputs: Sequence[Expr],
        strides: Sequence[Sequence[int]],
        dtypes: tuple[object, ...],
        lasting: Sequence[bool],
        continuations: Sequence[tuple[int | None, bool] | None],
        host: Host,
        /,
    ) -> None: ...
    def run(self, arguments: tuple[object, ...], threads: int, /) -> list[Any]: ...
    def profile(
        self, arguments: tuple[object, ...], threads: int, /
    ) -> tuple[list[Any], list[tuple[Any, ...]], dict[int, int]]: ...

def version() -> str: ...
def model_threads() -> int: ...
def available_isas() -> list[str]: ...
def isa() -> str: ...
def cache_stats() -> tuple[int, int, int, int, int, int]: ...
def set_cache_limit(limit: int, /) -> None: ...
def clear_cache() -> None: ...
def environment_allows_bf16() -> bool: ...
def call_counts() -> dict[str, int]: ...
def hash_kind(tensor: object, /) -> int: ...
def hash_structure(version: object, /, *watched: tuple[object, ...]) -> tuple[int, int]: ...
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
def integer_linear(arrays: tuple[object, ...], bias: object, /) -> Callable[[int], None]: ...
def integer_conv(
    arrays: tuple[object, ...], bias: object, form: _ConvForm, /
) -> Callable[[int], None]: ...
def integer_matmul(arrays: tuple[object, ...], /) -> Callable[[int], None]: ...
def pack_linear(
    weight: object,
    bias: object,
    activation: _Activation,
    math: Math,
    output_type: DataType,
    quantize: str | None,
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
    quantize: str | None,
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
def attention_forward(
    inputs: tuple[object, ...],
    options: tuple[float | None, bool, Math, float, int],
    log_sum_exp: object,
    target: object,
    threads: int | None,
    /,
) -> Any: ...
def attention_backward(
    output_gradient: object,
    inputs: tuple[object, ...],
    saved: tuple[object, object],
    options: tuple[float | None, bool, Math, float, int],
    targets: tuple[object, ...],
    threads: int | None,
    /,
) -> tuple[Any, ...]: ...
def matmul(
    left: object, right: object, math: Math, target: object, threads: int | None, /
) -> Any: ...
def norm(
    form: _NormForm, inputs: _Arrays, running: _Arrays, targets: _Arrays, threads: int | None, /
) -> tuple[Any, ...]: ...
def norm_backward(
    form: _NormForm, inputs: _Arrays, targets: _Arrays, accumulate: bool, threads: int | None, /
) -> tuple[Any, ...]: ...
def softmax(input: object, form: _SoftmaxForm, target: object, threads: int | None, /) -> Any: ...
def softmax_backward(
    gradient: object, output: object, form: _SoftmaxForm, target: object, threads: int | None, /
) -> Any: ...
def pool(
    input: object, form: tuple[object, ...], target: object, indices: object, threads: int | None, /
) -> tuple[Any, Any]: ...
def pool_backward(
    output_gradient: object,
    input_shape: Sequence[int],
    form: tuple[object, ...],
    indices: object,
    target: object,
    threads: int | None,
    /,
) -> Any: ...
def embedding(indices: object, weight: object, target: object, threads: int | None, /) -> Any: ...
def embedding_backward(
    output_gradient: object,
    indices: object,
    rows: int,
    padding_index: int | None,
    target: object,
    accumulate: bool,
    threads: int | None,
    /,
) -> Any: ...
def elementwise(
    input: object,
    activation: _Activation,
    factor: object,
    residual: object,
    dropout: float,
    seed: int,
    target: object,
    threads: int | None,
    /,
) -> Any: ...
def elementwise_backward(
    output_gradient: object,
    input: object,
    activation: _Activation,
    factor: object,
    dropout: float,
    seed: int,
    target: object,
    threads: int | None,
    /,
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
    quantize: str | None,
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

# Its name, type and shape.
_TensorInfo: TypeAlias = tuple[str, str, tuple[int | str | None, ...] | None]

class Model:
    def inputs(self) -> list[_TensorInfo]: ...
    def outputs(self) -> list[_TensorInfo]: ...
    def metadata(self) -> dict[str, str]: ...
    def run(
        self, arrays: list[Any], allocate: Callable[[tuple[int, ...], str], Any], view: object, /
    ) -> list[Any]: ...
    def profile(
        self, arrays: list[Any], /
    ) -> list[tuple[str, str, str, tuple[int, ...], float]]: ...

def load_file(
    path: str, quantize: str | None, fast_math: bool, threads: int | None, /
) -> Model: ...
def load_bytes(
    data: object, quantize: str | None, fast_math: bool, threads: int | None, /
) -> Model: ...
