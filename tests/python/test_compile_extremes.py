"""Signed zeros, infinities, NaN, denormals and saturation, against eager PyTorch."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.nn import functional

import treadle
from compiling import compiled
from support import counting, error, runs

SPECIAL = torch.tensor([0.0, -0.0, 1.0, -1.0, math.inf, -math.inf, math.nan, 1e-40])


def with_both_zeros(x, y):
    results = [x.relu(), -x, x * 1, torch.maximum(x, y), torch.minimum(x, y)]
    for zero in (0.0, -0.0):
        results += [x * zero, x + zero, zero - x, x / zero, x.clamp(min=zero), x.clamp(max=zero)]
        results += [x.masked_fill(x > 0, zero), functional.pad(x, (1, 1), value=zero)]
    return results


def test_zero_and_minus_zero_stay_apart():
    x = SPECIAL.repeat(64, 8)
    y = x.t().contiguous()
    with counting() as calls:
        results = compiled(with_both_zeros)(x, y)
    assert calls["program"]
    for place, (mine, theirs) in enumerate(zip(results, with_both_zeros(x, y), strict=True)):
        assert torch.equal(mine.isnan(), theirs.isnan()), place
        bits = (each[~theirs.isnan()].view(torch.int32) for each in (mine, theirs))
        assert torch.equal(*bits), place


def tails(x):
    scores = torch.stack([x, torch.zeros_like(x)])
    return x.exp(), x.sigmoid(), scores.softmax(0), scores.t().contiguous().softmax(1)


def test_tails_underflow_gradually():
    x = torch.linspace(-110, -88, 4096)
    with runs(program=1):
        results = compiled(tails)(x)
    for mine, exact in zip(results, tails(x.double()), strict=True):
        assert (mine.double() - exact).abs().max() <= 2.0**-148


def test_the_entropy_of_a_confident_softmax_is_finite():
    def entropy(x):
        p = x.softmax(1)
        return -(p * p.log()).sum(1)

    x = torch.zeros(100, 50)
    x[:, 0] = 95
    with runs(program=1):
        actual = compiled(entropy)(x)
    torch.testing.assert_close(actual, entropy(x), rtol=1e-3, atol=0)


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU])
def test_saturated_units_have_gradients_as_exact_as_pytorchs(kind):
    stock = kind(16, 64)
    with torch.no_grad():
        stock.bias_ih_l0.copy_(torch.randn_like(stock.bias_ih_l0).sign() * 5)
    x = torch.randn(10, 8, 16)

    def gradient(layer, x):
        x = x.clone().requires_grad_()
        return torch.autograd.grad(layer(x)[0].sum(), x)[0]

    exact = gradient(copy.deepcopy(stock).double(), x.double())
    with counting() as calls:
        actual = gradient(treadle.optimize(copy.deepcopy(stock)), x)
    assert calls["rnn_backward"] == 1
    assert error(actual, exact) <= 1.5 * error(gradient(stock, x), exact)
