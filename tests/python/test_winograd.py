"""Under Winograd too, an output depends only on the inputs that its definition names."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.nn import functional

import treadle
from compiling import twins
from support import assert_close, run_python, runs
from treadle._compile.observe import observe

WINOGRAD_ERROR = 2e-5
OUTLIERS = [-9999.0, 1e6, -3.4e38, math.inf, math.nan]
LAYERS = {
    "2d": (lambda: nn.Conv2d(64, 64, 3, padding=1), (2, 64, 30, 30)),
    "groups": (lambda: nn.Conv2d(128, 128, 3, padding=1, groups=2), (2, 128, 30, 30)),
    "transposed": (lambda: nn.ConvTranspose2d(64, 64, 3, padding=1), (2, 64, 30, 30)),
    "3d": (lambda: nn.Conv3d(48, 48, 3, padding=1), (1, 48, 6, 20, 20)),
}


def optimized(layer, **settings):
    return treadle.optimize(copy.deepcopy(layer), **settings)


def input_gradient(layer, gradient):
    x = torch.zeros_like(gradient, requires_grad=True)
    return torch.autograd.grad(layer(x), x, gradient)[0]


def with_pixel(x, value):
    """The image with one pixel set, and a mask of the outputs whose windows do not hold it."""
    place = [size // 2 - 1 for size in x.shape[2:]]
    x, far = x.clone(), torch.ones_like(x, dtype=torch.bool)
    x[0, :, *place] = value
    far[0, :, *(slice(at - 1, at + 2) for at in place)] = False
    return x, far


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("run", [nn.Module.__call__, input_gradient], ids=["forward", "backward"])
def test_an_outlier_stays_within_its_windows(kind, freeze, run):
    make, shape = LAYERS[kind]
    stock, x = make(), torch.randn(shape)
    fast, expected = optimized(stock, freeze=freeze), run(stock, x)
    direct = run(optimized(stock, freeze=freeze, winograd=False), x)
    for value in OUTLIERS:
        spoiled, far = with_pixel(x, value)
        actual = run(fast, spoiled)
        assert_close(actual[far], expected[far], WINOGRAD_ERROR)
        assert math.isfinite(value) or not actual[~far].isfinite().any()
        # The other tiles have kept Winograd's rounding.
        assert (actual != direct)[far].float().mean() > 0.5


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_window_of_zeros_gives_exactly_the_bias(layout):
    layer, x = optimized(nn.Conv2d(64, 64, 3, padding=1)), torch.randn(1, 64, 40, 40)
    x[..., 9:22, 14:] = 0
    with runs(conv=1):
        hole = layer(x.contiguous(memory_format=layout))[..., 10:21, 15:]
    assert torch.equal(hole, layer.bias[:, None, None].expand_as(hole))


@pytest.mark.parametrize("freeze", [False, True])
def test_a_filter_of_whole_numbers_counts_exactly(freeze):
    stock = nn.Conv2d(64, 64, 3, padding=1, bias=False).requires_grad_(False)
    stock.weight.copy_(torch.randint(-3, 4, stock.weight.shape))
    x = torch.randint(0, 2, (1, 64, 32, 32)).float()
    with runs(pack_conv=1, packed_conv=1) if freeze else runs(conv=1):
        actual = optimized(stock, freeze=freeze)(x)
    assert torch.equal(actual.double(), stock.double()(x.double()))


@pytest.mark.parametrize("freeze", [False, True])
def test_a_masked_filter_never_sees_later_pixels(freeze):
    stock = nn.Conv2d(64, 64, 3, padding=1).requires_grad_(False)
    stock.weight.flatten(2)[..., 4:] = 0
    layer, x = optimized(stock, freeze=freeze), torch.randn(1, 64, 32, 32)
    other, now = x.clone(), 13 * 32 + 13
    other.flatten(2)[..., now:] *= -2
    assert torch.equal(layer(x).flatten(2)[..., : now + 1], layer(other).flatten(2)[..., : now + 1])


@pytest.mark.parametrize("future", [0.0, 2.0, 1e9, math.nan])
def test_a_causal_layer_never_sees_later_samples(future):
    layer, x = optimized(nn.Conv1d(64, 64, 3)), torch.randn(2, 64, 256, requires_grad=True)
    other = x.detach().clone()
    other[..., 130:] = future
    with runs(conv=2):
        past, other_past = (layer(functional.pad(z, (2, 0)))[..., :130] for z in (x, other))
    assert torch.equal(past, other_past)
    assert not torch.autograd.grad(past.sum(), x)[0][..., 130:].any()


@pytest.mark.parametrize("value", OUTLIERS)
def test_a_corner_reaches_only_the_tap_that_reads_it(value):
    stock, x = nn.Conv2d(64, 64, 3), torch.randn(4, 64, 30, 30)
    gradient = torch.randn(4, 64, 28, 28)
    expected = torch.autograd.grad(stock(x), stock.weight, gradient)[0]
    x[1, :, 0, 0] = value
    fast = optimized(stock)
    actual = torch.autograd.grad(fast(x), fast.weight, gradient)[0]
    assert_close(actual.flatten(2)[..., 1:], expected.flatten(2)[..., 1:], WINOGRAD_ERROR)


class Residual(nn.Module):
    """The second layer can write over its residual, which nothing reads afterwards."""

    def __init__(self):
        super().__init__()
        self.skip = nn.Conv2d(64, 64, 1)
        self.conv = nn.Conv2d(64, 64, 3, padding=1)
        self.norm = nn.BatchNorm2d(64)
        self.last = nn.Conv2d(64, 64, 1)

    def forward(self, x):
        return self.last(torch.relu(self.skip(x) + self.norm(self.conv(x))))


def kernels_in(seen):
    return " ".join(step.kernel for run in seen.runs for step in run.steps)


@pytest.mark.parametrize("freeze", [False, True])
@torch.no_grad()
def test_a_program_guards_layers_with_fused_residuals(freeze):
    fast, stock = twins(Residual(), freeze=freeze)
    x = torch.randn(2, 64, 30, 30)
    for value in 1e6, math.nan:
        spoiled, far = with_pixel(x, value)
        with observe() as seen:
            actual = fast(spoiled)
        assert "winograd" in kernels_in(seen)
        assert_close(actual[far], stock(x)[far], WINOGRAD_ERROR)


@pytest.mark.parametrize("freeze", [False, True])
@torch.no_grad()
def test_a_program_names_the_algorithm_that_a_box_filter_took(freeze):
    box = nn.Conv2d(64, 64, 3, padding=1)
    box.weight.fill_(1 / 9)
    fast, _ = twins(nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), box), freeze=freeze)
    with observe() as seen:
        fast(torch.randn(2, 64, 30, 30))
    names = [word for word in kernels_in(seen).split() if word.startswith(("winograd", "direct"))]
    assert names == ["winograd_4x4", "direct"]


def test_verbose_output_counts_what_trips():
    printed = run_python(
        """
        import os, torch, treadle
        os.dup2(1, 2)
        layer = treadle.optimize(torch.nn.Conv2d(64, 64, 3))
        x = torch.randn(4, 64, 30, 30, requires_grad=True)
        x.data[1, :, 0, 0] = float("nan")
        layer(x).backward(torch.randn(4, 64, 28, 28))
        """,
        TREADLE_VERBOSE="1",
    )
    forward, backward = (set(line.split()) for line in printed.splitlines() if " conv " in line)
    assert {"algorithm=winograd_4x4", "tripped=1"} <= forward
    assert {"weight_algorithm=winograd_4x4", "tripped=0", "weight_tripped=1"} <= backward


def test_a_blur_of_each_channels_own_mask_keeps_its_zeros():
    stock, taps = nn.Conv2d(64, 64, 3, padding=1, bias=False), torch.tensor([0.3, 0.4, 0.3])
    stock.weight.data = torch.eye(64)[..., None, None] * taps.outer(taps)
    masks = (torch.rand(1, 64, 8, 8) > 0.5).float().repeat_interleave(4, 2).repeat_interleave(4, 3)
    with torch.no_grad():
        expected = stock(masks) == 0
        with runs(conv=1):
            assert torch.equal(treadle.optimize(stock)(masks) == 0, expected)
