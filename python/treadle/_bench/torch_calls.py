"""Modules, as they are and after `treadle.optimize`, called as a model calls them.

PyTorch is imported on use, so that a run without it needs none.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from treadle._bench.contenders import Array, Contender, Entry
from treadle._bench.errors import BenchError
from treadle._bench.timing import Loop, python_loop

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Call:
    module: torch.nn.Module
    arguments: tuple[Any, ...]
    """Tensors, and tuples of them."""


def inference(
    make: Callable[[], Call],
    *,
    optimized: bool,
    freeze: bool = True,
    quantize: Literal["int8"] | None = None,
) -> Entry:
    def enter(threads: int) -> list[Contender]:
        import torch

        torch.set_num_threads(threads)
        call = make()
        module, arguments = call.module.eval(), call.arguments
        if optimized:
            optimize(module, freeze=freeze, quantize=quantize)

        @torch.inference_mode()
        def run(calls: int) -> None:
            for _ in range(calls):
                module(*arguments)

        @torch.inference_mode()
        def answers() -> list[Array]:
            return _to_arrays(_flatten(module(*arguments)))

        return [Contender(Loop(run), answers, reruns=True)]

    return enter


def training(make: Callable[[], Call], output_gradient: Array, *, optimized: bool) -> Entry:
    """Its answers are the results, then the gradients of the arguments and of the parameters."""

    def enter(threads: int) -> list[Contender]:
        import torch

        torch.set_num_threads(threads)
        call = make()
        if optimized:
            optimize(call.module, freeze=False)
        step = _training_step(call, output_gradient)
        return [Contender(python_loop(step), lambda: _to_arrays(step()), reruns=True)]

    return enter


def training_in_f64(call: Call, output_gradient: Array) -> list[Array]:
    import torch

    return _to_arrays(_training_step(converted(call, torch.float64), output_gradient)())


def training_pass(
    make: Callable[[], Call], *, optimized: bool, of_input: bool, of_weights: bool
) -> Entry:
    """Those gradients without their forward pass; with neither, the forward pass of training."""

    def enter(threads: int) -> list[Contender]:
        import torch

        torch.set_num_threads(threads)
        call = make()
        if optimized:
            optimize(call.module, freeze=False)
        # Without weights, only the input can make the forward pass record.
        records_input = of_input or not list(call.module.parameters())
        inputs = [each.requires_grad_(records_input) for each in _flatten(call.arguments)]
        call.module.requires_grad_(of_weights or not of_input)
        leaves = [each for each in (*inputs, *call.module.parameters()) if each.requires_grad]

        def forward() -> list[torch.Tensor]:
            return _flatten(call.module(*call.arguments))

        @functools.cache  # On the first run, under the switches of the contender that makes it.
        def recorded() -> tuple[torch.Tensor, torch.Tensor]:
            output = forward()[0]
            # With the input's seed, it would equal the input, and a norm's gradient would cancel.
            values = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
            return output, torch.empty_like(output).copy_(values.bfloat16())

        def backward() -> Sequence[torch.Tensor]:
            output, gradient = recorded()
            return torch.autograd.grad(output, leaves, gradient, retain_graph=True)

        step = backward if of_input or of_weights else forward
        return [Contender(python_loop(step), lambda: _to_arrays(step()), reruns=True)]

    return enter


def with_and_without_onednn(entry: Entry) -> Entry:
    """PyTorch's own code is at times faster than the oneDNN that it calls by default."""

    def without(way: Contender) -> Contender:
        import torch

        switch = torch.backends.mkldnn.flags(enabled=False, allow_tf32=None, fp32_precision=None)
        loop, answers = Loop(switch(way.loop.run)), switch(way.answers)
        return dataclasses.replace(way, loop=loop, answers=answers, detail="oneDNN off")

    def enter(threads: int) -> list[Contender]:
        [way], [other] = entry(threads), entry(threads)
        return [dataclasses.replace(way, detail="oneDNN on"), without(other)]

    return enter


def optimize(
    model: torch.nn.Module, *, freeze: bool, quantize: Literal["int8"] | None = None
) -> None:
    import treadle

    treadle.optimize(model, freeze=freeze, quantize=quantize)
    for module in model.modules():
        has_weights = any(each.ndim > 1 for each in module.parameters(recurse=False))
        if has_weights and not type(module).__module__.startswith("treadle.nn"):
            raise BenchError(f"treadle.optimize left {type(module).__name__} to PyTorch")


def converted(call: Call, dtype: torch.dtype) -> Call:
    """A copy that shares no tensor with it."""

    def convert(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(convert, value))
        return value.detach().to(dtype, copy=True)

    return Call(copy.deepcopy(call.module).to(dtype), convert(call.arguments))


def _training_step(call: Call, output_gradient: Array) -> Callable[[], list[torch.Tensor]]:
    import torch

    leaves = [each.requires_grad_() for each in _flatten(call.arguments)]
    leaves += call.module.parameters()
    gradient = torch.tensor(output_gradient, dtype=leaves[0].dtype)

    def step() -> list[torch.Tensor]:
        results = _flatten(call.module(*call.arguments))
        return [*results, *torch.autograd.grad(results[0], leaves, gradient)]

    return step


def _flatten(value: Any) -> list[torch.Tensor]:
    if isinstance(value, tuple):
        return [tensor for each in value for tensor in _flatten(each)]
    return [value]


def _to_arrays(tensors: Sequence[torch.Tensor]) -> list[Array]:
    """NumPy has no bf16."""
    return [(each.float() if each.itemsize < 4 else each).detach().numpy() for each in tensors]
