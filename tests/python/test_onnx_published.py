"""Published files and both of PyTorch's exporters give ONNX Runtime's answers."""

import copy

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import treadle
from bench.models import problems, published, zoo
from treadle._bench.contenders import error_norm, largest_error

pytestmark = pytest.mark.slow


def both_answers(model, session, inputs):
    return zip(model(**inputs).values(), session.run(None, dict(inputs)), strict=True)


def assert_same(model, session, inputs, tolerance):
    for actual, expected in both_answers(model, session, inputs):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        assert largest_error(actual, expected) <= tolerance


@pytest.mark.parametrize("file", published.IN_F32, ids=lambda file: file.name)
def test_a_published_file(file):
    model, session = treadle.load(file.find()), onnxruntime.InferenceSession(file.find())
    for size in file.sizes:
        assert_same(model, session, file.inputs(size), file.tolerance)


def exact_session(model):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # Or it may saturate.
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def test_each_layer_of_a_quantized_file():
    """One flipped rounding spreads, so every layer is given ONNX Runtime's own integers."""
    file = published.QUANTIZED_MINILM
    model = onnx.load(file.find())
    roundings = [node for node in model.graph.node if node.op_type == "DynamicQuantizeLinear"]
    kinds = (onnx.TensorProto.UINT8, onnx.TensorProto.FLOAT, onnx.TensorProto.UINT8)
    rounded = [
        onnx.helper.make_tensor_value_info(name, kind, [None] * rank)
        for node in roundings
        for name, kind, rank in zip(node.output, kinds, (3, 0, 0), strict=True)
    ]
    model.graph.output.extend(
        onnx.helper.make_tensor_value_info(node.input[0], onnx.TensorProto.FLOAT, None)
        for node in roundings
    )
    cut = copy.deepcopy(model)
    cut.graph.input.extend(rounded)
    for node in roundings:
        cut.graph.node.remove(node)
    model.graph.output.extend(rounded)

    layers, session = treadle.load(cut.SerializeToString()), exact_session(model)
    names = [output.name for output in model.graph.output]
    for size in file.sizes:
        inputs = dict(file.inputs(size))
        expected = dict(zip(names, session.run(None, inputs), strict=True))
        results = layers(**inputs, **{value.name: expected[value.name] for value in rounded})
        for name, actual in results.items():
            assert largest_error(actual, expected[name]) <= file.tolerance, name


def test_a_whole_quantized_file_strays_from_f32_as_far_as_in_onnx_runtime():
    file = published.QUANTIZED_MINILM
    inputs = file.inputs((16, 64))
    model, session = treadle.load(file.find()), exact_session(onnx.load(file.find()))
    [(actual, expected)] = both_answers(model, session, inputs)
    [exact] = treadle.load(published.IN_F32[0].find())(**inputs).values()
    assert error_norm(actual, exact) == pytest.approx(error_norm(expected, exact), rel=0.1)


class _FirstOutput(torch.nn.Module):
    def __init__(self, workload):
        super().__init__()
        self.model, self.names = workload.model, list(workload.inputs)

    def forward(self, *tensors):
        return zoo.showcase.answers(self.model, dict(zip(self.names, tensors, strict=True)))[0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("name", sorted({problem.name for problem in problems.ALL}))
def test_an_exported_model(name, dynamo, tmp_path):
    workload = zoo.load(next(each for each in problems.ALL if each.name == name))
    pairs = {key: torch.cat([value[:1]] * 2) for key, value in workload.inputs.items()}
    has_length = "input_ids" in pairs
    axes = {0: "batch", 1: "length"} if has_length else {0: "batch"}
    path = tmp_path / "model.onnx"
    if dynamo:
        shapes = {"dynamic_shapes": (tuple(axes for _ in pairs),)}
    else:
        shapes = {"dynamic_axes": dict.fromkeys(pairs, axes)}
    module, arguments = _FirstOutput(workload).eval(), tuple(pairs.values())
    torch.onnx.export(module, arguments, path, input_names=list(pairs), dynamo=dynamo, **shapes)

    model, session = treadle.load(path), onnxruntime.InferenceSession(path)
    inputs = {key: value.numpy() for key, value in pairs.items()}
    assert_same(model, session, inputs, zoo.TOLERANCE)
    smaller = {
        key: np.ascontiguousarray(x[:1, :9] if has_length else x[:1]) for key, x in inputs.items()
    }
    assert_same(model, session, smaller, zoo.TOLERANCE)
    operations = {step.operation for step in model.profile(**inputs)}
    assert ("attention" in operations) == workload.has_attention
    assert not operations & {"softmax", "matmul"}
