"""`quantize="int4"`, wherever "int8" is accepted."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import onnx_models
import treadle
from compiling import compiled, tensors_in
from treadle import ops
from treadle._compile.observe import observe

INT4 = {"freeze": True, "quantize": "int4"}


def assert_is_int4(actual, expected):
    """Each layer errs by about 0.075 of its result's norm, and in int8 by 0.012."""
    assert 0.04 < np.linalg.norm(actual - expected) / np.linalg.norm(expected) < 0.11


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


def test_arrays():
    rng = np.random.default_rng(0)
    x, matrix = (rng.standard_normal((rows, 512), np.float32) for rows in (20, 256))
    packed = ops.pack_linear(matrix, quantize="int4")
    assert packed.quantized
    assert packed.nbytes < 0.6 * matrix.size
    assert_is_int4(ops.linear(x, packed), x @ matrix.T)
    np.testing.assert_array_equal(ops.linear(x[3], packed), ops.linear(x, packed)[3])


def test_swapped_compiled_and_exported_give_the_same_bits():
    stock = nn.Sequential(nn.Linear(200, 300), nn.ReLU(), nn.Linear(300, 70)).eval()
    x = torch.randn(2, 5, 200)
    swapped = treadle.optimize(copy.deepcopy(stock), **INT4)
    expected = swapped(x)
    assert_is_int4(expected, stock(x))
    exported = torch.export.export(swapped, (x,)).module()
    assert torch.equal(exported(x), expected)
    for model in (compiled(stock, **INT4), compiled(exported)):
        with observe() as seen:
            assert torch.equal(model(x), expected)
        steps = [step.operation for run in seen.runs for step in run.steps]
        assert steps == ["int4 linear + relu + quantize", "int4 linear"]


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Linear(32, 30_000), (2, 32)),
        (lambda: nn.Conv2d(40, 48, 3), (2, 40, 5, 5)),
        (lambda: nn.GRU(70, 80), (6, 3, 70)),
    ],
    ids=["vocabulary", "conv", "rnn"],
)
def test_some_layers_take_int8(make, shape):
    stock, x = make().eval(), torch.randn(shape)
    in_int8 = treadle.optimize(copy.deepcopy(stock), freeze=True, quantize="int8")
    expected = tensors_in(in_int8(x))[0]
    assert torch.equal(tensors_in(treadle.optimize(copy.deepcopy(stock), **INT4)(x))[0], expected)
    with observe() as seen:
        assert torch.equal(tensors_in(compiled(stock, **INT4)(x))[0], expected)
    assert any(step.operation.startswith("int8") for run in seen.runs for step in run.steps)


def test_a_file():
    model = treadle.load(onnx_models.dense_layer().SerializeToString(), quantize="int4")
    x = onnx_models.rows(9)
    assert_is_int4(model(x)["y"], onnx_models.dense_answer(x))
    assert [step.operation for step in model.profile(x)] == ["int4 linear + relu"]
