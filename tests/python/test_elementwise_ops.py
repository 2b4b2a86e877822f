"""`elementwise` in `treadle.ops`, against PyTorch in f64."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from support import BF16_ERROR, F32_ERROR, assert_close, runs
from treadle import ops

PIECEWISE = {
    None: torch.clone,
    "relu": functional.relu,
    ("clamp", -3, 3): lambda x: functional.hardtanh(x, -3, 3),
    "leaky_relu": functional.leaky_relu,
    ("leaky_relu", -2): lambda x: functional.leaky_relu(x, -2),
    "hardswish": functional.hardswish,
    "hardsigmoid": functional.hardsigmoid,
}
SMOOTH = {
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "silu": functional.silu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
}


@pytest.mark.parametrize(
    ("dtype", "limit"), [(torch.float32, F32_ERROR), (torch.bfloat16, BF16_ERROR)]
)
@pytest.mark.parametrize("activation", PIECEWISE | SMOOTH, ids=str)
def test_all_parts_at_once(activation, dtype, limit):
    torch.manual_seed(0)
    x, gradient = (3 * torch.randn(2, 37, 5, 6).to(dtype)).movedim(1, -1)
    factor, residual = torch.randn(37), torch.randn(5, 1, 1).to(dtype)
    mask = torch.from_numpy(ops.elementwise(torch.ones(x.shape), dropout=0.25, seed=-5))
    assert mask.unique().tolist() == [0, np.float32(4 / 3)]
    exact = x.double().requires_grad_()
    y = (PIECEWISE | SMOOTH)[activation](exact) * factor * mask + residual
    (expected,) = torch.autograd.grad(y, exact, gradient.double())

    options = {"activation": activation, "factor": factor, "dropout": 0.25, "seed": -5}
    out = torch.empty_like(x)
    with runs(elementwise=1, elementwise_backward=1):
        assert_close(ops.elementwise(x, residual=residual, out=out, **options), y, limit)
        assert_close(ops.elementwise_backward(gradient, x, out=out, **options), expected, limit)


@pytest.mark.parametrize("activation", PIECEWISE, ids=str)
def test_corners_and_special_values_are_pytorchs(activation):
    # Whole vectors, since the last few elements of a tensor take other branches in PyTorch.
    points = torch.tensor([-torch.inf, -4, -3, 0, 3, 4, torch.inf, torch.nan])
    x, gradient = torch.cartesian_prod(points, points).T.contiguous()
    exact = x.double().requires_grad_()
    y = PIECEWISE[activation](exact)
    (expected,) = torch.autograd.grad(y, exact, gradient.double())
    np.testing.assert_allclose(ops.elementwise(x, activation=activation), y.detach(), 1e-6)
    actual = ops.elementwise_backward(gradient, x, activation=activation)
    np.testing.assert_allclose(actual, expected, 1e-6)


def test_converts_masks_and_writes_in_place():
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    out = np.empty((4, 3, 2), np.float16).T
    assert ops.elementwise(x, out=out) is out
    np.testing.assert_array_equal(out, x)
    ops.elementwise(x, factor=x > 9, residual=out, out=out)
    np.testing.assert_array_equal(out, x * (x > 9) + x)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"dropout": 2}, "dropout is 2"),
        ({"activation": ("leaky_relu", "steep")}, "activation is"),
        ({"factor": np.ones(3, np.float32)}, "factor has shape"),
        ({"factor": np.ones(2, np.int32)}, "factor has type s32"),
    ],
)
def test_bad_input_is_named(options, words):
    for function in (ops.elementwise, ops.elementwise_backward):
        with pytest.raises(ValueError, match=words):
            function(np.ones(2, np.float32), **options)
