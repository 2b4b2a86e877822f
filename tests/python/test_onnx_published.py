"""Published files and both of PyTorch's exporters give ONNX Runtime's answers."""

import numpy as np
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


def test_a_quantized_file():
    """Rounding magnifies the last bits, so it is held to a part of what quantising costs."""
    file, options = published.QUANTIZED_MINILM, onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # Or it may saturate.
    model, session = treadle.load(file.find()), onnxruntime.InferenceSession(file.find(), options)
    in_f32 = treadle.load(published.IN_F32[0].find())
    for size in file.sizes:
        inputs = file.inputs(size)
        [(actual, expected)] = both_answers(model, session, inputs)
        [exact] = in_f32(**inputs).values()
        assert error_norm(actual, expected) < error_norm(expected, exact) / 2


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
