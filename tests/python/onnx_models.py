"""Small ONNX files for the tests."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

FEATURES = 96  # So that the weight is one of those that are freed once packed.
WEIGHT = np.random.default_rng(0).standard_normal((FEATURES, FEATURES), np.float32)

node = helper.make_node


def value(name, shape=("rows", FEATURES), kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def model_of(nodes, inputs=None, outputs=None, weights=None, functions=()):
    """By default, from x to y."""
    tensors = [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()]
    graph = helper.make_graph(
        nodes, "test", inputs or [value("x")], outputs or [value("y")], tensors
    )
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("local", 1)]
    return helper.make_model(graph, opset_imports=opsets, functions=functions, ir_version=10)


def dense_layer():
    nodes = [node("MatMul", ["x", "w"], ["p"], name="product"), node("Relu", ["p"], ["y"])]
    return model_of(nodes, weights={"w": WEIGHT})


def lookup():
    """From x and ids to their sum and the rows that were looked up."""
    nodes = [node("Gather", ["w", "ids"], ["found"]), node("Add", ["x", "found"], ["sum"])]
    inputs = [value("x"), value("ids", ["rows"], TensorProto.INT64)]
    return model_of(nodes, inputs, [value("sum"), value("found")], {"w": WEIGHT})


def rows(count):
    return np.random.default_rng(count).standard_normal((count, FEATURES), np.float32)


def dense_answer(x):
    return np.maximum(x.astype(np.float64) @ WEIGHT, 0)


def save(model, folder, name="model.onnx"):
    path = folder / name
    path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return path
