"""A Linear problem's seeded tensors, and the right answers in f64."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bench import arrays
from bench.contest import Case
from treadle._bench.contenders import Array, Entry
from treadle._bench.problem import Problem
from treadle._bench.product_sizes import linear_sizes


@dataclass(frozen=True)
class Layer:
    input: Array
    weight: Array
    bias: Array

    @property
    def output_shape(self) -> tuple[int, int]:
        return len(self.input), len(self.weight)

    @property
    def flops(self) -> float:
        return 2.0 * len(self.input) * self.weight.size

    def output(self) -> Array:
        output: Array = self.input.astype(np.float64) @ self.weight.astype(np.float64).T + self.bias
        return output

    def gradients(self, output_gradient: Array) -> list[Array]:
        """Of input, weight and bias."""
        exact = output_gradient.astype(np.float64)
        return [exact @ self.weight, exact.T @ self.input, exact.sum(axis=0)]

    def forward_case(
        self, ours: Entry, rivals: Mapping[str, Entry], *, in_bf16: bool = False
    ) -> Case:
        weight_bytes = self.weight.nbytes // 2 if in_bf16 else self.weight.nbytes
        return Case(ours, rivals, [self.output()], self.flops, weight_bytes, in_bf16)


def make_layer(problem: Problem, *, exact_in_bf16: bool = False) -> Layer:
    rows, inputs, outputs = linear_sizes(problem)
    shapes = (rows, inputs), (outputs, inputs), (outputs,)
    tensors = [arrays.random(shape, seed) for seed, shape in enumerate(shapes)]
    if exact_in_bf16:
        for tensor in tensors:
            arrays.truncate_to_bf16(tensor)
    return Layer(*tensors)
