"""Treadle, ONNX Runtime and PyTorch, each called from Python with its output given.

Each library is imported when it enters, so that a run needs only those that it measures.
"""

import functools

from bench import arrays
from bench.arrays import Array
from bench.contest import Contender, Entry
from bench.linear.layer import Layer
from bench.timing import python_loop


def treadle_ops(layer: Layer) -> Entry:
    def enter(threads: int) -> list[Contender]:
        from treadle import ops

        packed = ops.pack_linear(layer.weight, layer.bias)
        output = arrays.blank(layer.output_shape)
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
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(
            _onnx_model(layer), options, providers=["CPUExecutionProvider"]
        )
        output = arrays.blank(layer.output_shape)
        binding = session.io_binding()
        binding.bind_cpu_input("input", layer.input)
        binding.bind_output("output", "cpu", 0, output.dtype, output.shape, output.ctypes.data)
        # No RunOptions: its Python wrapper would raise and catch an exception on each call.
        call = functools.partial(session.run_with_iobinding, binding)
        return [Contender(python_loop(call, pool="onnxruntime"), lambda: [output])]

    return enter


def _onnx_model(layer: Layer) -> bytes:
    """The weights are constants, which ONNX Runtime packs when it loads the model."""
    from onnx import TensorProto, helper, numpy_helper

    graph = helper.make_graph(
        [helper.make_node("Gemm", ["input", "weight", "bias"], ["output"], transB=1)],
        "linear",
        [helper.make_tensor_value_info("input", TensorProto.FLOAT, layer.input.shape)],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, layer.output_shape)],
        [
            numpy_helper.from_array(layer.weight, "weight"),
            numpy_helper.from_array(layer.bias, "bias"),
        ],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())
