"""Treadle, ONNX Runtime and PyTorch, each called from Python with its output given.

Each library is imported when it enters, so that a run needs only those that it measures.
"""

import functools

from bench import arrays, onnx_calls
from bench.linear.layer import Layer
from treadle._bench.contenders import Array, Contender, Entry
from treadle._bench.timing import python_loop


def treadle_ops(layer: Layer) -> Entry:
    def enter(threads: int) -> list[Contender]:
        from treadle import ops

        packed = ops.pack_linear(layer.weight, layer.bias)
        output = arrays.blank(layer.output_shape, layer.input.dtype)
        call = functools.partial(ops.linear, layer.input, packed, out=output, threads=threads)
        return [Contender(python_loop(call), lambda: [output])]

    return enter


def pytorch(layer: Layer) -> Entry:
    def way(weight: Array, detail: str) -> Contender:
        import torch

        output = arrays.blank(layer.output_shape)
        tensors = map(torch.from_numpy, (layer.bias, layer.input, weight))
        call = functools.partial(torch.addmm, *tensors, out=torch.from_numpy(output))
        return Contender(python_loop(call), lambda: [output], detail)

    def enter(threads: int) -> list[Contender]:
        import torch

        torch.set_num_threads(threads)
        transposed = arrays.blank(layer.weight.T.shape)
        transposed[...] = layer.weight.T
        return [way(layer.weight.T, "weight [out, in]"), way(transposed, "weight [in, out]")]

    return enter


def onnx_runtime(layer: Layer) -> Entry:
    def enter(threads: int) -> list[Contender]:
        from onnx import helper

        node = helper.make_node("Gemm", ["input", "weight", "bias"], ["output"], transB=1)
        constants = {"weight": layer.weight, "bias": layer.bias}
        output = arrays.blank(layer.output_shape)
        inputs, outputs = {"input": layer.input}, {"output": output}
        loop = onnx_calls.loop([node], constants, inputs, outputs, threads)
        return [Contender(loop, lambda: [output])]

    return enter
