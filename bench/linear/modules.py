"""`nn.Linear`, as it is and after `treadle.optimize`, called as a model calls it.

Each library is imported when it enters, so that a run needs only those that it measures.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from bench.arrays import Array
from bench.contest import Contender, Entry
from bench.errors import BenchError
from bench.linear.layer import Layer
from bench.timing import Loop, python_loop

if TYPE_CHECKING:
    import torch


def inference(layer: Layer, *, optimized: bool, bf16: bool = False) -> Entry:
    def enter(threads: int) -> list[Contender]:
        import torch

        torch.set_num_threads(threads)
        dtype = torch.bfloat16 if bf16 else torch.float32
        module = _module(layer, dtype)
        if optimized:
            _optimize(module, freeze=True)
        rows = torch.tensor(layer.input, dtype=dtype)

        @torch.inference_mode()
        def run(calls: int) -> None:
            for _ in range(calls):
                module(rows)

        @torch.inference_mode()
        def answers() -> list[Array]:
            return [module(rows).float().numpy()]

        return [Contender(Loop(run), answers)]

    return enter


def training(layer: Layer, output_gradient: Array, *, optimized: bool) -> Entry:
    def enter(threads: int) -> list[Contender]:
        import torch

        torch.set_num_threads(threads)
        module = _module(layer, torch.float32)
        if optimized:
            _optimize(module, freeze=False)
        rows = torch.tensor(layer.input, requires_grad=True)
        leaves = rows, module.weight, module.bias
        gradient = torch.tensor(output_gradient)

        def step() -> tuple[torch.Tensor, ...]:
            output = module(rows)
            return output, *torch.autograd.grad(output, leaves, gradient)

        return [Contender(python_loop(step), lambda: [each.detach().numpy() for each in step()])]

    return enter


def _module(layer: Layer, dtype: torch.dtype) -> torch.nn.Linear:
    import torch

    out_features, in_features = layer.weight.shape
    module = torch.nn.Linear(in_features, out_features, device="meta")
    module.weight = torch.nn.Parameter(torch.tensor(layer.weight, dtype=dtype))
    module.bias = torch.nn.Parameter(torch.tensor(layer.bias, dtype=dtype))
    return module


def _optimize(module: torch.nn.Linear, *, freeze: bool) -> None:
    import treadle
    import treadle.nn

    treadle.optimize(module, freeze=freeze)
    if not isinstance(module, treadle.nn.Linear):
        raise BenchError("treadle.optimize left the layer to PyTorch")
