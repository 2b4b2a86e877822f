"""`treadle.ops.conv`, `pack_conv` and `conv_backward` on NumPy arrays."""

import numpy as np
import pytest
import torch

from support import BF16_ERROR, assert_close, runs
from treadle import ops


def arrays(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def exact(*given):
    return [torch.tensor(array, dtype=torch.double, requires_grad=True) for array in given]


CASES = {
    "1d": (
        (2, 6, 11),
        (4, 3, 3),
        {"groups": 2, "dilation": 2},
        lambda *t: torch.conv1d(*t, 1, 0, 2, 2),
    ),
    "uneven": (
        (2, 3, 7, 8),
        (4, 3, 3, 2),
        {"stride": (2, 1), "padding": 1, "padding_end": [0, 2], "winograd": False},
        lambda x, *rest: torch.conv2d(torch.constant_pad_nd(x, (1, 2, 1, 0)), *rest, (2, 1)),
    ),
    "transposed": (
        (1, 3, 3, 4, 5),
        (3, 4, 2, 3, 3),
        {"transposed": True, "stride": np.int64(2), "padding": 1, "output_padding": (1, 0, 1)},
        lambda *tensors: torch.conv_transpose3d(*tensors, 2, 1, (1, 0, 1)),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_all_passes_with_residual_and_activation(case):
    *shapes, options, reference = CASES[case]
    x, weight, bias = arrays(*shapes, 4)
    leaves = exact(x, weight, bias)
    plain = reference(*leaves)
    residual, incoming, before = arrays(*[plain.shape] * 3)
    leaves += exact(residual)
    expected = torch.nn.functional.silu(plain + leaves[3])
    options = options | {"activation": "silu"}
    with runs(conv=1, pack_conv=1, packed_conv=1, conv_backward=1):
        y = ops.conv(x, weight, bias, residual=residual, preactivation=before, **options)
        packed = ops.pack_conv(weight, bias, **options)
        assert ops.conv(x, packed, residual=residual, out=residual) is residual
        out = dict.fromkeys(("input", "weight", "bias", "residual"))
        gradients = ops.conv_backward(incoming, x, weight, preactivation=before, out=out, **options)
    assert packed.nbytes >= weight.nbytes
    assert_close(y, expected)
    assert_close(residual, expected)
    wanted = torch.autograd.grad(expected, leaves, *exact(incoming))
    for pair in zip(gradients.values(), wanted, strict=True):
        assert_close(*pair)


def test_channels_last_views_and_another_output_type():
    image, weight = arrays((2, 9, 9, 5), (7, 5, 3, 3))
    x, out = image.transpose(0, 3, 1, 2)[:, :, ::-1], np.full((2, 7, 7, 7), np.nan, np.float32)
    expected = torch.conv2d(*exact(x.copy(), weight))
    assert_close(ops.conv(x, weight, out=out.transpose(0, 3, 1, 2)), expected)
    narrow = torch.empty(out.shape, dtype=torch.bfloat16)
    assert_close(ops.conv(x, weight, out=narrow), expected, BF16_ERROR)


def test_accumulate():
    incoming, x, weight = arrays((2, 4, 6), (2, 3, 8), (4, 3, 3))
    once, total = ops.conv_backward(incoming, x, weight), np.ones_like(weight)
    assert list(once) == ["input", "weight", "bias"]
    again = ops.conv_backward(incoming, x, weight, out={"weight": total}, accumulate=True)
    assert list(again) == ["weight"]
    assert_close(total, once["weight"] + 1)


X, WEIGHT = arrays((2, 4, 8), (6, 4, 3))


@pytest.mark.parametrize(
    ("arguments", "options", "kind", "message"),
    [
        ((X[0], WEIGHT), {}, ValueError, "input has shape"),
        ((X[..., :2], WEIGHT), {}, ValueError, "enough for one output"),
        ((X, WEIGHT[0]), {}, ValueError, "weight has 2 axes"),
        ((X.astype(float), WEIGHT), {}, TypeError, "input is"),
        ((X, WEIGHT), {"stride": (1, 1)}, ValueError, "stride is"),
        ((X, WEIGHT), {"padding": "same"}, ValueError, "padding is 'same'"),
        ((X, WEIGHT), {"dilation": 2**31}, ValueError, "dilation is"),
        ((X, WEIGHT), {"groups": 0}, ValueError, "groups is 0"),
        ((X, WEIGHT), {"strides": 2}, TypeError, "strides is no option"),
        ((X, WEIGHT), {"transposed": True, "output_padding": 1}, ValueError, "output_padding is"),
        ((X, WEIGHT), {"out": X}, ValueError, "has shape"),
    ],
)
def test_bad_arguments(arguments, options, kind, message):
    with runs(), pytest.raises(kind, match=message):
        ops.conv(*arguments, **options)


def test_packed_weights_bring_their_own_options():
    with pytest.raises(ValueError, match="stride and fast_math belong to pack_conv"):
        ops.conv(X, ops.pack_conv(WEIGHT), stride=2)
