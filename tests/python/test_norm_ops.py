"""The norms and softmax of `treadle.ops`, against PyTorch in f64."""

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.nn import functional

from support import BF16_ERROR, F16_ERROR, F32_ERROR, as_f64, assert_close, runs
from treadle import ops

TYPES = [(np.float32, F32_ERROR), (ml_dtypes.bfloat16, BF16_ERROR), (np.float16, F16_ERROR)]
ACTIVATIONS = {
    None: lambda x: x,
    "relu": functional.relu,
    "silu": functional.silu,
    ("clamp", 0, 1.5): lambda x: functional.hardtanh(x, 0, 1.5),
}
NORMS = {
    "layer": lambda x, w, b: functional.layer_norm(x, w.shape, w, b, 0.01),
    "rms": lambda x, w, b: functional.rms_norm(x, w.shape, w, 0.01) + b,
    "group": lambda x, w, b: functional.group_norm(x, 3, w, b, 0.01),
    "batch": lambda x, w, b: functional.batch_norm(x, None, None, w, b, training=True, eps=0.01),
}


def arrays(*shapes, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def leaves(*given):
    return [torch.from_numpy(as_f64(array)).requires_grad_() for array in given]


@pytest.mark.parametrize(("dtype", "limit"), TYPES)
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("kind", NORMS)
def test_norm_and_its_gradients(kind, activation, dtype, limit):
    x, dy, weight, bias = arrays((3, 5, 21, 21), (3, 21, 5, 21), 21, 21, dtype=dtype)
    x = x.transpose(0, 3, 1, 2)
    options = {"kind": kind, "groups": 3 if kind == "group" else 1, "activation": activation}
    with runs(norm=1, norm_backward=1):
        y, statistics = ops.norm(x, weight, bias, epsilon=0.01, return_statistics=True, **options)
        gradients = ops.norm_backward(dy, x, weight, bias, statistics=statistics, **options)

    exact = leaves(x, weight, bias)
    expected = ACTIVATIONS[activation](NORMS[kind](*exact))
    expected.backward(torch.from_numpy(as_f64(dy)))
    assert_close(y, expected, limit)
    assert list(gradients) == ["input", "weight", "bias"]
    for gradient, leaf in zip(gradients.values(), exact, strict=True):
        assert gradient.dtype == y.dtype == dtype
        assert_close(gradient, leaf.grad, limit)


@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_in_a_residual_block(training):
    x, residual, dy, weight, bias, mean, variance = arrays(*[(4, 6, 7, 7)] * 3, 6, 6, 6, 6)
    variance = np.abs(variance)
    exact = leaves(x, weight, bias, residual)
    running = [torch.from_numpy(as_f64(array)) for array in (mean, variance)]
    normal = functional.batch_norm(exact[0], *running, *exact[1:3], training, momentum=0.3)
    expected = functional.relu(normal + exact[3])
    expected.backward(torch.from_numpy(as_f64(dy)))

    mean.flags.writeable = variance.flags.writeable = training
    options = {"kind": "batch", "activation": "relu", "uses_running_statistics": not training}
    y, statistics = ops.norm(
        x,
        weight,
        bias,
        residual=residual,
        running_mean=mean,
        running_variance=variance,
        momentum=0.3,
        return_statistics=True,
        **options,
    )
    out = {"input": None, "weight": np.ones(6, np.float32), "residual": None}
    gradients = ops.norm_backward(
        dy, x, weight, statistics=statistics, preactivation=y, out=out, accumulate=True, **options
    )
    assert_close(y, expected)
    assert_close(mean, running[0])
    assert_close(variance, running[1])
    assert gradients.keys() == out.keys()
    assert_close(gradients["input"], exact[0].grad)
    assert_close(out["weight"], exact[1].grad + 1)
    assert_close(gradients["residual"], exact[3].grad)


def test_norm_of_one_row_without_parameters():
    x, dy = arrays(9, 9)
    y, statistics = ops.norm(x, return_statistics=True)
    (leaf,) = leaves(x)
    functional.layer_norm(leaf, (9,)).backward(torch.from_numpy(as_f64(dy)))
    gradients = ops.norm_backward(dy, x, statistics=statistics)
    assert list(gradients) == ["input"]
    assert_close(gradients["input"], leaf.grad)
    assert_close(statistics[0], leaf.mean())
    assert ops.norm(x, out=x) is x
    assert np.array_equal(x, y)


@pytest.mark.parametrize(("dtype", "limit"), TYPES)
@pytest.mark.parametrize("logarithm", [False, True])
@pytest.mark.parametrize("axis", [-1, 0, 1])
def test_softmax_and_its_gradient(axis, logarithm, dtype, limit):
    x, dy = arrays((4, 19, 37), (4, 19, 37), dtype=dtype)
    with runs(softmax=1, softmax_backward=1):
        y = ops.softmax(x, axis, logarithm=logarithm)
        dx = ops.softmax_backward(dy, y, axis, logarithm=logarithm)
    (leaf,) = leaves(x)
    expected = (torch.log_softmax if logarithm else torch.softmax)(leaf, axis)
    expected.backward(torch.from_numpy(as_f64(dy)))
    assert y.dtype == dx.dtype == dtype
    assert_close(y, expected, limit)
    assert_close(dx, leaf.grad, limit)


def test_softmax_zeroes_masked_rows():
    x = np.full((1, 3), -np.inf, np.float32)
    assert np.isnan(ops.softmax(x)).all()
    options = {"logarithm": True, "zeroes_masked_rows": True}
    y = ops.softmax(x, **options)
    assert not y.any()
    assert not ops.softmax_backward(np.ones_like(y), y, **options).any()


def test_errors_name_the_argument():
    x, short = arrays((2, 6), 5)
    with pytest.raises(ValueError, match="kind is 'instance', expected 'layer'"):
        ops.norm(x, kind="instance")
    with pytest.raises(ValueError, match=r"weight has shape \[5\], expected \[6\]"):
        ops.norm(x, short)
    with pytest.raises(ValueError, match="running_mean is missing"):
        ops.norm(x, kind="batch", uses_running_statistics=True)
    with pytest.raises(ValueError, match=r"mean has shape \[5\], expected \[2\]"):
        ops.norm_backward(x, x, statistics=(short, short))
    with pytest.raises(ValueError, match="expected one that has axis 2"):
        ops.softmax(x, 2)
