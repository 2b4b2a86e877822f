"""What a problem asks to have timed, as plain data: equal layers are timed once."""

import enum
import math
import re
from dataclasses import dataclass

from treadle._bench import conv_sizes, machine, operations, rnn_sizes
from treadle._bench.errors import UnsupportedError, WorkloadError
from treadle._bench.operations import Operation
from treadle._bench.problem import Problem
from treadle._bench.product_sizes import linear_sizes, matmul_shape

INT8 = "int8"
INT8_WEIGHTS = "int8 weights"
"""With a source in float."""

_DATA_TYPE = re.compile(r"bf16|f(?:16|32|64|[48]_e[0-9]m[0-9])|e8m0|[su](?:32|[1-8])")
_MOST_FLOPS = 10**13
_BYTES_PER_ELEMENT = 48
"""A dozen copies in f32: the reference, each side's ways, packed weights and the comparison."""


class Pass(enum.StrEnum):
    FORWARD = "forward"
    TRAINING_FORWARD = "training forward"
    INPUT_GRADIENT = "input gradient"
    WEIGHT_GRADIENT = "weight gradient"
    BACKWARD = "backward"


_PASSES = dict.fromkeys(("FWD_B", "FWD_D", "FWD_I"), Pass.FORWARD) | {
    "BWD_D": Pass.INPUT_GRADIENT,
    "BWD_W": Pass.WEIGHT_GRADIENT,
    "BWD_WB": Pass.WEIGHT_GRADIENT,
    "BWD_DW": Pass.BACKWARD,
}


@dataclass(frozen=True)
class LinearSizes:
    rows: int
    inputs: int
    outputs: int


@dataclass(frozen=True)
class MatmulSizes:
    factors: tuple[tuple[int, ...], ...]
    transposed: tuple[bool, ...]
    """Whether each factor lies in memory with its last two axes swapped."""


Sizes = conv_sizes.Sizes | rnn_sizes.Sizes | LinearSizes | MatmulSizes | Operation


@dataclass(frozen=True)
class Layer:
    sizes: Sizes
    data_type: str
    pass_: Pass
    bias: bool


def layer_of(problem: Problem) -> Layer:
    data_type, pass_ = _data_type(problem), problem.option("dir", _PASSES)
    sizes, elements, flops = _sizes(problem)
    _check_limits(problem, elements, flops)
    if isinstance(sizes, Operation):
        return _operation_layer(problem, sizes, data_type, pass_)
    default_bias = "f32" if problem.options.get("dir", "FWD_B").upper().endswith("B") else "undef"
    bias = not problem.options.get("bia-dt", default_bias).lower().endswith("undef")
    if data_type in (INT8, INT8_WEIGHTS):
        sizes = _int8_sizes(problem, sizes, data_type, pass_)
        bias &= problem.operator != "matmul" or "bia-dt" in problem.options
    if isinstance(sizes, MatmulSizes):
        return Layer(sizes, data_type, Pass.FORWARD, bias=False)
    if isinstance(sizes, rnn_sizes.Sizes):
        if sizes.cell == "relu" and pass_ != Pass.FORWARD:
            # Rounding moves a few sums across zero, and their gradients then differ altogether.
            raise UnsupportedError(problem.place, "a ReLU cell's gradient, which cannot be checked")
        bias = True
    return Layer(sizes, data_type, pass_, bias)


def _operation_layer(problem: Problem, operation: Operation, data_type: str, pass_: Pass) -> Layer:
    if data_type in (INT8, INT8_WEIGHTS):
        raise UnsupportedError(problem.place, f"{problem.operator} in int8")
    if pass_ == Pass.WEIGHT_GRADIENT:
        raise UnsupportedError(problem.place, f"{problem.operator} with a weight gradient alone")
    if pass_ == Pass.BACKWARD and not (operation.weight or operation.bias):
        pass_ = Pass.INPUT_GRADIENT
    return Layer(operation, data_type, pass_, operation.bias)


def _int8_sizes(problem: Problem, sizes: Sizes, data_type: str, pass_: Pass) -> Sizes:
    """A matmul by a single matrix of integers is a layer, whose weights stay packed."""
    if pass_ != Pass.FORWARD:
        raise UnsupportedError(problem.place, "a gradient in int8")
    if isinstance(sizes, MatmulSizes) and math.prod(sizes.factors[1][:-2]) == 1:
        left, right = sizes.factors
        return LinearSizes(math.prod(left[:-1]), left[-1], right[-1])
    if data_type == INT8_WEIGHTS and isinstance(sizes, MatmulSizes | conv_sizes.Sizes):
        raise UnsupportedError(problem.place, f"int8 weights on a float {problem.operator}")
    return sizes


def _data_type(problem: Problem) -> str:
    """By the source and the weights, which come first in `bf16:bf16:f32` and in `u8s8f32`."""
    given = problem.options.get("dt", "f32")
    listed = _DATA_TYPE.findall(given.lower())[:2]
    if not (types := set(listed)):
        raise WorkloadError(
            problem.place, f"--dt is {given[:60]!r}; expected f32, bf16, f16, u8 or s8"
        )
    if others := types - {"f32", "bf16", "f16", "u8", "s8"}:
        raise UnsupportedError(problem.place, min(others))
    if listed[0] in ("u8", "s8"):
        return INT8
    if types & {"u8", "s8"}:
        return INT8_WEIGHTS
    return min(types - {"f32"}, default="f32")


def _sizes(problem: Problem) -> tuple[Sizes, int, float]:
    """With the elements of all its tensors, and the operations of its forward pass."""
    match problem.operator:
        case "linear":
            rows, inputs, outputs = linear_sizes(problem)
            elements = rows * (inputs + outputs) + inputs * outputs
            return LinearSizes(rows, inputs, outputs), elements, 2 * rows * inputs * outputs
        case "matmul":
            output = math.prod(matmul_shape(problem))
            layouts = (problem.options.get(key, "") for key in ("stag", "wtag"))
            transposed = tuple(_swaps_last_axes(each, len(problem.factors[0])) for each in layouts)
            elements = output + sum(map(math.prod, problem.factors))
            flops = 2 * output * problem.factors[0][-1]
            return MatmulSizes(problem.factors, transposed), elements, flops
        case "rnn":
            rnn = rnn_sizes.sizes(problem)
            gates = rnn.layers * rnn.directions * rnn.gates * rnn.hidden_size
            rows, depth = rnn.steps * rnn.batch, rnn.input_size + rnn.width
            elements = rows * (gates + depth) + gates * depth
            return rnn, elements, 2 * rows * gates * depth
        case driver if driver in operations.DRIVERS:
            operation = operations.operation(problem)
            size = math.prod(operation.shape)
            taps = math.prod(axis.output * axis.kernel / axis.input for axis in operation.axes)
            return operation, 2 * size, size * taps
    conv = conv_sizes.sizes(problem)
    padded = [axis.input + axis.padding + max(axis.padding_end, 0) for axis in conv.axes]
    shapes = (conv.batch, conv.in_channels, *padded), conv.weight_shape, conv.output_shape
    return conv, sum(map(math.prod, shapes)), conv.flops


def _swaps_last_axes(layout: str, rank: int) -> bool:
    """A plain layout names its axes from the outermost to the innermost, as in `acb`.

    `x` stands for all after the second.
    """
    layout = layout.replace("x", "abcdefgh"[2:rank])
    return re.fullmatch("[a-l]{2,}", layout) is not None and layout[-1] == sorted(layout)[-2]


def _check_limits(problem: Problem, elements: int, flops: float) -> None:
    needed, memory = elements * _BYTES_PER_ELEMENT, machine.memory_bytes()
    if needed > memory:
        amounts = f"about {needed / 1e9:.1f} GB of memory; there are {memory / 1e9:.1f}"
        raise UnsupportedError(problem.place, f"timing {problem.shape} takes {amounts}")
    if flops > _MOST_FLOPS:
        raise UnsupportedError(problem.place, f"{problem.shape} takes over 10^13 operations a call")
