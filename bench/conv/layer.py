"""A convolution problem's seeded tensors, all with their channels last."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

from bench import arrays, contest
from bench.contest import Case
from bench.conv import reference
from treadle._bench import conv_sizes
from treadle._bench.contenders import Array, Entry
from treadle._bench.conv_sizes import Sizes
from treadle._bench.problem import Problem

_RIVAL_TOLERANCE = 1e-4
"""oneDNN's weight gradient of a large batch errs by 2e-5, and NNPACK's output by 1e-5."""


@dataclass(frozen=True)
class Layer:
    sizes: Sizes
    input: Array
    weight: Array
    bias: Array

    @functools.cached_property
    def output_gradient(self) -> Array:
        return arrays.repeating(self.sizes.output_shape, seed=3)

    def forward_case(
        self, ours: Entry, rivals: Mapping[str, Entry], *, in_bf16: bool = False
    ) -> Case:
        return Case(
            ours,
            rivals,
            expected=[reference.output(self.sizes, self.input, self.weight) + self.bias],
            flops=self.sizes.flops,
            weight_bytes=self.weight.nbytes // 2 if in_bf16 else self.weight.nbytes,
            in_bf16=in_bf16,
            f32_tolerance=contest.WINOGRAD_TOLERANCE,
            rival_tolerance=_RIVAL_TOLERANCE,
        )

    def gradients_case(self, ours: Entry, rivals: Mapping[str, Entry]) -> Case:
        return Case(
            ours,
            rivals,
            expected=[
                reference.input_gradient(self.sizes, self.output_gradient, self.weight),
                reference.weight_gradient(self.sizes, self.output_gradient, self.input),
            ],
            flops=2 * self.sizes.flops,
            weight_bytes=self.weight.nbytes,
            f32_tolerance=contest.WINOGRAD_TOLERANCE,
            rival_tolerance=_RIVAL_TOLERANCE,
        )


def make_layer(problem: Problem, *, exact_in_bf16: bool = False) -> Layer:
    sizes = conv_sizes.sizes(problem)
    shapes = sizes.input_shape, sizes.weight_shape, (sizes.out_channels,)
    tensors = [arrays.repeating(shape, seed) for seed, shape in enumerate(shapes)]
    if exact_in_bf16:
        for tensor in tensors:
            arrays.truncate_to_bf16(tensor)
    return Layer(sizes, *tensors)
