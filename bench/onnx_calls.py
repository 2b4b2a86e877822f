"""ONNX Runtime at its best: constant weights, which it packs at load, and buffers bound once."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

from treadle._bench.contenders import Array
from treadle._bench.timing import Loop, python_loop

Tensors = Mapping[str, Array]


def loop(
    nodes: Sequence[object], constants: Tensors, inputs: Tensors, outputs: Tensors, threads: int
) -> Loop:
    return model_loop(_model(nodes, constants, inputs, outputs), inputs, outputs, threads)


def model_loop(model: bytes | Path, inputs: Tensors, outputs: Tensors, threads: int) -> Loop:
    """The caller keeps `inputs` and `outputs` alive."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    binding = session.io_binding()
    for name, values in inputs.items():
        binding.bind_cpu_input(name, values)
    for name, values in outputs.items():
        binding.bind_output(name, "cpu", 0, values.dtype, values.shape, values.ctypes.data)
    # No RunOptions: its Python wrapper would raise and catch an exception on each call.
    call = functools.partial(session.run_with_iobinding, binding)
    return python_loop(call, pool=f"onnxruntime {id(session)}")  # Each session has its own.


def _model(nodes: Sequence[object], constants: Tensors, inputs: Tensors, outputs: Tensors) -> bytes:
    from onnx import TensorProto, helper, numpy_helper

    def declare(tensors: Tensors) -> list[object]:
        return [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, values.shape)
            for name, values in tensors.items()
        ]

    initializers = [numpy_helper.from_array(values, name) for name, values in constants.items()]
    graph = helper.make_graph(nodes, "bench", declare(inputs), declare(outputs), initializers)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())
