"""What a convolution problem's keys mean."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from treadle._bench.errors import UnsupportedError, WorkloadError
from treadle._bench.problem import Problem

AXIS_KEYS = [kind + axis for axis in "dhw" for kind in "ioksdp"]


class Axis(NamedTuple):
    input: int
    output: int
    kernel: int
    stride: int
    dilation: int
    """As in PyTorch, 1 means none."""
    padding: int
    padding_end: int


@dataclass(frozen=True)
class Sizes:
    """Every shape has its channels last."""

    batch: int
    groups: int
    in_channels: int
    out_channels: int
    axes: tuple[Axis, ...]
    transposed: bool = False

    def each(self, field: str) -> tuple[int, ...]:
        return tuple(getattr(axis, field) for axis in self.axes)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.batch, *self.each("input"), self.in_channels

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.batch, *self.each("output"), self.out_channels

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return self.out_channels, *self.each("kernel"), self.in_channels // self.groups

    @property
    def flops(self) -> float:
        """Of the direct algorithm, so Winograd's can seem to pass the peak."""
        image = self.input_shape if self.transposed else self.output_shape
        return 2.0 * math.prod(image[:-1]) * math.prod(self.weight_shape)


def sizes(problem: Problem) -> Sizes:
    problem.check_keys(required=("ic", "oc"), optional=("g", "mb", *AXIS_KEYS))
    given = problem.sizes
    batch, groups, transposed = given.get("mb", 2), given.get("g", 1), problem.operator == "deconv"
    result = Sizes(batch, groups, given["ic"], given["oc"], axes(problem), transposed)
    if result.in_channels % result.groups or result.out_channels % result.groups:
        raise WorkloadError(problem.place, f"g is {result.groups}; it must divide ic and oc")
    for shape in result.input_shape, result.weight_shape, result.output_shape:
        problem.check_elements(math.prod(shape))
    return result


def axes(problem: Problem) -> tuple[Axis, ...]:
    """Of a convolution or a pool."""
    problem.check_positive(or_zero=[key for key in AXIS_KEYS if key[0] in "dp"])
    axis = _transposed_axis if problem.operator == "deconv" else _axis
    return tuple(axis(problem, letter) for letter in axis_letters(problem.sizes))


def axis_letters(given: Mapping[str, int]) -> str:
    """Whose keys each axis takes. A height alone means a square, and a depth alone a cube."""
    named = "".join(axis for axis in "dhw" if any(k[1] == axis for k in given.keys() & AXIS_KEYS))
    return {"": "w", "h": "hh", "d": "ddd", "dh": "dhh", "dw": "dhw"}.get(named, named)


def _axis_keys(problem: Problem, letter: str) -> tuple[dict[str, int], int, int, int]:
    """The axis's sizes by their first letters, its stride and dilation, and its kernel's reach."""
    problem.check_keys(required=(f"i{letter}", f"k{letter}"), optional=problem.sizes)
    given = {
        key[0]: problem.sizes[key] for key in AXIS_KEYS if key in problem.sizes and key[1] == letter
    }
    dilation = given.get("d", 0) + 1
    return given, given.get("s", 1), dilation, (given["k"] - 1) * dilation + 1


def _axis(problem: Problem, letter: str) -> Axis:
    given, stride, dilation, reach = _axis_keys(problem, letter)
    size = given["i"]

    def outputs(total_padding: int) -> int:
        return (size + total_padding - reach) // stride + 1

    output = given.get("o", outputs(2 * given.get("p", 0)))
    needed = (output - 1) * stride + reach - size
    padding = given.get("p", max(needed, 0) // 2)
    # Where a stride leaves the trailing padding open, it is the leading one, as in PyTorch.
    padding_end = padding if outputs(2 * padding) == output else max(needed - padding, 0)
    if output < 1:
        raise WorkloadError(problem.place, "the kernel is larger than the padded input")
    if (fewest := outputs(padding + padding_end)) != output:
        raise UnsupportedError(problem.place, f"o{letter} is {output}; expected {fewest} or more")
    return Axis(size, output, given["k"], stride, dilation, padding, padding_end)


def _transposed_axis(problem: Problem, letter: str) -> Axis:
    given, stride, dilation, reach = _axis_keys(problem, letter)
    whole = (given["i"] - 1) * stride + reach
    output = given.get("o", whole - 2 * given.get("p", 0))
    padding = given.get("p", max(whole - output, 0) // 2)
    padding_end = whole - padding - output
    if output < 1:
        raise WorkloadError(problem.place, "the padding leaves no output")
    if padding - padding_end >= max(stride, dilation):
        raise UnsupportedError(problem.place, "an output padding as large as the stride")
    return Axis(given["i"], output, given["k"], stride, dilation, padding, padding_end)
