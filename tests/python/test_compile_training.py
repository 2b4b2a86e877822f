"""Compiled graphs that need gradients run Treadle's forward and backward operators."""

import copy

import pytest
import torch
from torch import nn

from compiling import Function
from recurrent import assert_same
from support import BF16_ERROR, assert_close, counting, runs
from treadle import _native
from treadle._compile.backend import backend


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def twins(model, dynamic=False, **options):
    compiled = torch.compile(
        model, backend=backend, options=options, dynamic=dynamic, fullgraph=True
    )
    return compiled, copy.deepcopy(model).double()


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def classifier():
    pool = nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.Tanh(), *pool, nn.Linear(8, 5))


CLASSIFIER_CALLS = {"conv": 1, "conv_backward": 1, "linear": 1, "matmul": 2}


def test_one_graph_trains_at_any_size():
    ours, exact = twins(classifier(), dynamic=True)
    assert_same(ours, exact, leaf(2, 3, 9, 7))
    with torch.compiler.set_stance("fail_on_recompile"), runs(**CLASSIFIER_CALLS):
        assert_same(ours, exact, leaf(4, 3, 6, 11))


@pytest.mark.parametrize(
    ("make", "shape", "layout"),
    [
        (lambda: nn.Conv1d(4, 6, 3, 2, groups=2, bias=False), (2, 4, 9), torch.contiguous_format),
        (lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1), (2, 4, 5, 3), torch.channels_last),
        (lambda: nn.Conv3d(4, 6, 2, dilation=2), (1, 4, 4, 3, 5), torch.channels_last_3d),
    ],
)
def test_convolutions_have_the_traced_strides(make, shape, layout):
    layer, x = make(), torch.randn(shape).to(memory_format=layout).requires_grad_()
    with runs(conv=1, conv_backward=1):
        (output, *_), _ = assert_same(*twins(layer), x)
    assert output.stride() == layer(x).stride()


def test_products_of_every_kind():
    def products(bias, left, right):
        scaled = torch.addmm(bias, left[0], right[0], beta=0.5, alpha=-2)
        return torch.stack(
            [scaled, torch.addmm(bias / 0, left[1], right[1], beta=0), *left @ right]
        )

    with runs(matmul=9):
        ours, exact = twins(Function(products))
        assert_same(ours, exact, torch.randn(4, 1), leaf(2, 4, 5), leaf(2, 5, 3))


def test_autocast():
    ours, exact = twins(classifier())
    with runs(**CLASSIFIER_CALLS), torch.autocast("cpu"):
        (output, *_), _ = assert_same(ours, exact, leaf(2, 3, 9, 7), limit=2 * BF16_ERROR)
    assert output.dtype is torch.bfloat16


@pytest.mark.parametrize(
    ("option", "switch", "math"),
    [(True, "none", "fast"), (None, "bf16", "fast"), (False, "bf16", "f32")],
)
def test_fast_math_reaches_both_passes(option, switch, math, matmul_switch, monkeypatch):
    seen, matmul = [], _native.matmul
    monkeypatch.setattr(_native, "matmul", lambda *args: seen.append(args[2]) or matmul(*args))
    matmul_switch.fp32_precision = switch
    ours, exact = twins(Function(torch.mm), fast_math=option)
    assert_same(ours, exact, leaf(4, 5), leaf(5, 3), limit=BF16_ERROR)
    assert seen == [getattr(_native.Math, math)] * 3


def test_float64_stays_with_pytorch():
    with runs():
        assert_same(*twins(nn.Linear(5, 3).double()), leaf(4, 5).double())


@pytest.mark.filterwarnings("ignore:.*(freeze|frozen)")
def test_a_forgotten_no_grad_sees_the_current_weights():
    model, x = classifier().eval(), torch.randn(2, 3, 9, 7)
    ours, _ = twins(model, freeze=True)
    with counting() as calls:
        ours(x)
        model[0].weight.data[1, 2] += 1
        assert_close(ours(x), model(x))
    assert calls == {"conv": 2, "linear": 2}
