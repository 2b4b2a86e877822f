"""One pass of an operator: its tensors, its settings, and its answers in f64."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from bench import arrays
from treadle._bench.contenders import Array

Function = Callable[..., Tensor]
Setting = int | float | tuple[int, ...]

_CONSTANTS = "indices", "mean", "variance"


@dataclass(frozen=True)
class Task:
    kind: str
    pass_: str
    function: Function
    """PyTorch's, which takes the operands by name."""
    operands: Mapping[str, Tensor]
    settings: Mapping[str, Setting] = dataclasses.field(default_factory=dict)
    arrange: Callable[[Tensor], Tensor] = Tensor.detach
    """Gives the output its layout."""

    @functools.cached_property
    def inputs(self) -> dict[str, Array]:
        tensors = dict(self.operands)
        if self.pass_ == "backward":
            tensors["output_gradient"] = self.output_gradient
        return {name: _aligned(tensor) for name, tensor in tensors.items()}

    @functools.cached_property
    def output_gradient(self) -> Tensor:
        gradient = torch.empty_like(self._output).normal_()
        if self.kind == "rms_norm":
            # oneDNN 3.13 subtracts the mean of gradient times weight, as a layer norm's backward
            # pass does. Its answer is right only where that mean is zero.
            weight = self.operands.get("weight", 1)
            gradient -= (gradient * weight).mean(-1, keepdim=True) / weight
        return gradient

    @property
    def result_names(self) -> list[str]:
        if self.pass_ != "backward":
            return ["output"]
        return [f"{name}_gradient" for name in self._differentiable()]

    def blank_results(self) -> dict[str, Array]:
        """A backward pass has an output too. A gradient has the layout of its operand."""
        results = {"output": _blank_like(self._output)}
        if self.pass_ == "backward":
            for name in self._differentiable():
                results[f"{name}_gradient"] = _blank_like(self.operands[name])
        return results

    def in_pytorch(self, dtype: torch.dtype) -> Callable[[], Sequence[Tensor]]:
        """A call that gives the results."""
        operands = {
            name: tensor.detach().to(dtype) if tensor.is_floating_point() else tensor
            for name, tensor in self.operands.items()
        }
        if self.pass_ != "backward":
            return lambda: [self.function(**operands)]
        leaves = [operands[name].requires_grad_() for name in self._differentiable()]
        output, gradient = self.function(**operands), self.output_gradient.to(dtype)
        return lambda: torch.autograd.grad(output, leaves, gradient, retain_graph=True)

    def expected(self) -> list[Array]:
        return [each.float().numpy() for each in self.in_pytorch(torch.float64)()]

    @functools.cached_property
    def _output(self) -> Tensor:
        return self.arrange(self.function(**self.operands))

    def _differentiable(self) -> list[str]:
        return [name for name in self.operands if name not in _CONSTANTS]


def _blank_like(tensor: Tensor) -> Array:
    order = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
    values = arrays.blank(tuple(tensor.shape[axis] for axis in order), tensor.numpy().dtype)
    return values.transpose([order.index(axis) for axis in range(tensor.ndim)])


def _aligned(tensor: Tensor) -> Array:
    values = _blank_like(tensor)
    values[...] = tensor.numpy()
    return values
