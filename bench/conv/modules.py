"""A convolution problem as PyTorch runs it: in a module, or on NNPACK.

PyTorch is imported on use, so that a run without it needs none.
"""

import dataclasses
import functools
from typing import Any

import numpy as np

from bench.conv import reference
from bench.conv.layer import Layer
from treadle._bench import torch_calls
from treadle._bench.contenders import Array, Contender, Entry
from treadle._bench.errors import CannotRunError
from treadle._bench.timing import python_loop

_FORMATS = {"channels first": False, "channels last": True}


def frozen(layer: Layer, *, optimized: bool) -> Entry:
    """In both memory formats."""

    def way(threads: int, memory_format: str) -> Contender:
        make = functools.partial(_call, layer, channels_last=_FORMATS[memory_format])
        [whole] = torch_calls.inference(make, optimized=optimized)(threads)
        return dataclasses.replace(
            whole, answers=lambda: [_sample(*whole.answers())], detail=memory_format
        )

    return lambda threads: [way(threads, memory_format) for memory_format in _FORMATS]


def nnpack(layer: Layer, pool_size: int) -> Entry:
    """As PyTorch calls it, so it transforms the weights in each call.

    PyTorch sizes its pool on first use, for the life of the process, so it runs on no other count.
    """

    def enter(threads: int) -> list[Contender]:
        import torch

        sizes = layer.sizes
        if (sizes.each("kernel"), sizes.each("dilation"), sizes.groups) != ((3, 3), (1, 1), 1):
            raise CannotRunError("not a 3x3 layer without groups and dilation")
        if not torch._nnpack_available():
            raise CannotRunError("NNPACK is not in this PyTorch, or refuses this CPU")
        if threads != pool_size:
            raise CannotRunError(f"its pool cannot be resized; run with --threads {threads} alone")
        torch.set_num_threads(threads)
        call = _call(layer, channels_last=False)
        parameters = [each.detach() for each in call.module.parameters()]
        arguments: list[Any] = [
            *call.arguments,
            *parameters,
            call.module.padding,
            call.module.stride,
        ]
        run = functools.partial(torch._nnpack_spatial_convolution, *arguments)
        try:
            output = run()
        except RuntimeError as refusal:
            raise CannotRunError(str(refusal)) from refusal
        return [Contender(python_loop(run, pool="nnpack"), lambda: [_sample(output.numpy())])]

    return enter


def _sample(output: Array) -> Array:
    return reference.sample_image(np.moveaxis(output, 1, -1))


def _call(layer: Layer, *, channels_last: bool) -> torch_calls.Call:
    import torch

    from treadle._bench import modules

    call = modules.conv(layer.sizes, torch.tensor(layer.input).movedim(-1, 1))
    call.module.weight = torch.nn.Parameter(torch.tensor(layer.weight).movedim(-1, 1))
    call.module.bias = torch.nn.Parameter(torch.tensor(layer.bias))
    return modules.in_memory_format(call, channels_last=channels_last)
