"""Swapped convolutions against PyTorch's own."""

import copy
import pickle
import random
import re

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import treadle
import treadle.nn
from convolution import assert_matches, channels_last, resnet, results
from support import BF16_ERROR, HAS_BF16_INSTRUCTIONS, assert_close, error, run_python, runs

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")

NAMES = [f"{kind}{axes}d" for kind in ("Conv", "ConvTranspose") for axes in (1, 2, 3)]


def random_case(name, rng):
    axes, transposed = int(name[-2]), "Transpose" in name

    def sizes(*choices):
        return tuple(rng.choice(choices) for _ in range(axes))

    groups = rng.choice((1, 1, 2, 9))
    inputs, outputs = (groups * rng.choice((1, 2, 5, 20 if groups < 9 else 1)) for _ in range(2))
    kernel, dilation = sizes(1, 2, 3, 3, 4), sizes(1, 1, 2)
    options = {"stride": sizes(1, 1, 2, 3), "padding": sizes(0, 1, 2), "bias": rng.random() < 0.7}
    if transposed:
        options["output_padding"] = tuple(rng.randrange(step) for step in options["stride"])
    else:
        options["padding_mode"] = rng.choice(("zeros", "zeros", "reflect", "replicate", "circular"))
        if rng.random() < 0.4:
            options |= {"stride": 1, "padding": rng.choice(("same", "same", "valid"))}
    layer = getattr(nn, name)(inputs, outputs, kernel, dilation=dilation, groups=groups, **options)
    x = torch.randn(rng.choice((2, 3)), inputs, *sizes(7, 8, 11))
    if rng.random() < 0.4:
        x = channels_last(x)
    if rng.random() < 0.3:
        layer.weight.data = channels_last(layer.weight.data)
    return layer, x[..., 1:] if x.shape[-1] > 7 and rng.random() < 0.3 else x


@pytest.mark.parametrize("name", NAMES)
def test_random_geometry(name):
    for seed in range(12 if "3d" in name else 40):
        layer, x = random_case(name, random.Random(seed))
        print(seed, layer, x.shape, x.stride(), layer.weight.stride())
        assert_matches(layer, x)


@pytest.mark.parametrize("name", NAMES)
def test_unbatched_input(name):
    x = torch.randn(4, *[6] * int(name[-2]))
    assert_matches(getattr(nn, name)(4, 5, 3), x)
    assert_matches(getattr(nn, name)(4, 5, 3), channels_last(x[None])[0])


@pytest.mark.parametrize("size", [(9, 11), (2, 5, 10, 12)])
def test_output_size(size):
    assert_matches(nn.ConvTranspose2d(4, 5, 3, 2, 1), torch.randn(2, 4, 5, 6), output_size=size)


def with_channels_last_weight(layer):
    return layer.to(memory_format=torch.channels_last)


HARD_CASES = {
    "odd strides on size-1 axes": lambda: (
        nn.Conv2d(64, 1, (125, 1), 2, 63),
        torch.randn(128).as_strided((2, 64, 1, 1), (64, 1, 64, 64)),
    ),
    "different layouts": lambda: (
        with_channels_last_weight(nn.Conv2d(1, 64, 3, padding=1)),
        torch.randn(1, 1, 100, 100),
    ),
    "transposed channels last": lambda: (
        with_channels_last_weight(nn.ConvTranspose2d(1, 2, 5)),
        channels_last(torch.randn(1, 1, 2, 2)),
    ),
    "fewer channels than a vector": lambda: (
        nn.Conv2d(4, 8, 1, 2),
        channels_last(torch.randn(32, 4, 32, 32)),
    ),
    "stride that skips input": lambda: (nn.Conv2d(9, 3, 5, 3, 1), torch.randn(1, 9, 32, 32)),
    "padding wider than the input": lambda: (
        nn.Conv1d(16, 16, 32, padding=16, groups=16),
        torch.randn(1, 16, 1),
    ),
}


@pytest.mark.parametrize("case", HARD_CASES)
def test_inputs_that_broke_other_libraries(case):
    assert_matches(*HARD_CASES[case]())


def test_bf16_kernel_as_large_as_the_input():
    layer = treadle.nn.Conv2d(1, 1, 2, bias=False, dtype=torch.bfloat16)
    nn.init.ones_(layer.weight)
    with runs(conv=1):
        assert layer(torch.ones_like(layer.weight)).tolist() == [[[[4]]]]


def test_an_absurd_dilation_is_left_to_pytorch():
    layer, x = treadle.nn.Conv1d(4, 4, 3, dilation=2**31, padding="same"), torch.randn(1, 4, 8)
    with runs():
        assert_close(layer(x), torch.conv1d(x, layer.weight[..., 1:2], layer.bias))


def test_threads_changed_after_first_use():
    layer, x, before = nn.Conv1d(1, 8, 7), torch.randn(1, 1, 24000), torch.get_num_threads()
    expected = layer(x)
    treadle.optimize(layer, freeze=True)
    try:
        for threads in (1, 3, 2):
            torch.set_num_threads(threads)
            with runs(packed_conv=1):
                assert_close(layer(x), expected)
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize(
    ("layer", "x", "keywords"),
    [
        (nn.Conv2d(4, 5, 3), torch.ones(2, 3, 8, 8), {}),
        (nn.Conv2d(4, 5, 3), torch.ones(2, 4, 2, 8), {}),
        (nn.Conv2d(4, 5, 3), torch.ones(4, 8), {}),
        (nn.Conv2d(4, 5, 3), torch.ones(1, 2, 4, 8, 8), {}),
        (nn.Conv2d(4, 5, 3), torch.ones(2, 4, 8, 8, dtype=torch.bfloat16), {}),
        (nn.Conv2d(4, 5, 3), None, {}),
        (nn.Conv2d(4, 5, 3, padding=2), torch.ones(2, 4, 0, 8), {}),
        (nn.Conv2d(4, 5, 3, padding=-1), torch.ones(2, 4, 8, 8), {}),
        (nn.Conv2d(4, 5, 3, stride=0), torch.ones(2, 4, 8, 8), {}),
        (nn.Conv1d(4, 5, 3, padding=9, padding_mode="reflect"), torch.ones(2, 4, 8), {}),
        (nn.ConvTranspose1d(4, 5, 3, 2, output_padding=2), torch.ones(2, 4, 8), {}),
        (nn.ConvTranspose1d(4, 5, 3, 2), torch.ones(2, 4, 8), {"output_size": [40]}),
        (nn.ConvTranspose3d(4, 5, 3), torch.ones(2, 3, 4, 4, 4), {}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*cannot be frozen")
def test_bad_input_gets_pytorchs_error(layer, x, keywords, freeze):
    with pytest.raises((RuntimeError, ValueError, TypeError)) as expected:
        layer(x, **keywords)
    ours = treadle.optimize(copy.deepcopy(layer), freeze=freeze)
    with runs(), pytest.raises(expected.type, match=re.escape(str(expected.value))):
        ours(x, **keywords)


def test_sizes_set_to_integers_later():
    layer = nn.Conv2d(4, 5, 3)
    layer.stride, layer.padding = 2, [1]
    assert_matches(layer, torch.randn(2, 4, 8, 8))


@pytest.mark.parametrize(("dtype", "batch"), [(torch.float64, 2), (torch.float32, 0)])
@pytest.mark.parametrize("kind", [nn.Conv2d, nn.ConvTranspose2d])
def test_calls_that_are_left_to_pytorch(kind, dtype, batch):
    stock, x = kind(4, 5, 3), torch.randn(batch, 4, 6, 6, dtype=dtype)
    ours = treadle.optimize(copy.deepcopy(stock)).to(dtype)
    with runs():
        assert torch.equal(ours(x), stock.to(dtype)(x))


@pytest.mark.parametrize("method", ["forward", "_conv_forward"])
def test_a_subclass_with_its_own_maths_is_not_swapped(method):
    def doubled(self, *arguments):
        return 2 * getattr(nn.Conv2d, method)(self, *arguments)

    changed, plain = (
        type("Changed", (nn.Conv2d,), {method: doubled}),
        type("Plain", (nn.Conv2d,), {}),
    )
    model, x = nn.Sequential(changed(4, 4, 1), plain(4, 4, 3)), torch.randn(2, 4, 6, 6)
    expected = model(x)
    with runs(conv=1):
        assert_close(treadle.optimize(model)(x), expected)
    assert type(model[0]) is changed


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("kind", [nn.Conv1d, nn.ConvTranspose1d])
@pytest.mark.parametrize(
    "derive",
    [
        nn.utils.weight_norm,
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    ],
)
def test_derived_weights(kind, derive):
    def make():
        torch.manual_seed(1)
        return derive(kind(6, 8, 3, padding=1))

    stock, ours = make(), treadle.optimize(make())
    x, incoming = torch.randn(2, 6, 9), torch.randn(2, 8, 9)
    with runs(conv=1, conv_backward=1):
        actual = results(ours, x, incoming)
    for pair in zip(actual, results(stock, x, incoming), strict=True):
        assert_close(*pair)
    with runs(conv=1):
        assert_close(treadle.optimize(ours, freeze=True)(x), stock(x))


def test_a_frozen_layer_follows_its_weights_and_attributes():
    stock, x = nn.Conv2d(4, 5, 3), torch.randn(2, 4, 8, 8)
    with runs(pack_conv=1):
        ours = treadle.optimize(copy.deepcopy(stock), freeze=True)
    for change in (lambda m: m.weight.data.mul_(2), lambda m: setattr(m, "stride", (2, 1))):
        change(stock), change(ours)
        with runs(pack_conv=1, packed_conv=2):
            assert_close(ours(x), stock(x))
            assert_close(ours(x[:1, :, 1:]), stock(x[:1, :, 1:]))
    with runs(pack_conv=1, packed_conv=1):
        assert_close(pickle.loads(pickle.dumps(ours))(x), stock(x))
    assert type(treadle.restore(ours)) is nn.Conv2d


@pytest.mark.parametrize("wanted", range(3))
def test_only_the_needed_gradients_are_computed(wanted, monkeypatch):
    layer, x, made = treadle.nn.Conv2d(4, 5, 3, 2), torch.randn(2, 4, 8, 8), []
    tensors = (x, layer.weight, layer.bias)
    for index, tensor in enumerate(tensors):
        tensor.requires_grad_(index == wanted)
    backward = treadle._native.conv_backward
    monkeypatch.setattr(
        treadle._native, "conv_backward", lambda *all: made.extend(backward(*all)) or made
    )
    layer(x).sum().backward()
    assert [index for index, gradient in enumerate(made) if gradient is not None] == [wanted]
    (expected,) = torch.autograd.grad(torch.conv2d(*tensors, 2).sum(), tensors[wanted])
    assert_close(tensors[wanted].grad, expected)


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize(
    "stock",
    [nn.Conv2d(4, 6, (2, 3), padding="same", groups=2), nn.ConvTranspose2d(4, 6, 3, 2, 1, 1)],
)
def test_double_backward(stock, freeze):
    def penalty_gradients(layer):
        (slope,) = torch.autograd.grad(layer(x).tanh().sum(), x, create_graph=True)
        leaves = [x] if freeze else [x, *layer.parameters()]
        return torch.autograd.grad(slope.square().sum(), leaves)

    x = torch.randn(2, 4, 5, 5, requires_grad=True)
    ours = treadle.optimize(copy.deepcopy(stock), freeze=freeze)
    with runs(**{"packed_conv" if freeze else "conv": 1}, conv_backward=1):
        actual = penalty_gradients(ours)
    for pair in zip(actual, penalty_gradients(stock), strict=True):
        assert_close(*pair)


def test_vmap_is_left_to_pytorch():
    stock, x = nn.Conv2d(4, 5, 3, padding=1, padding_mode="circular"), torch.randn(3, 2, 4, 6, 6)
    ours = treadle.optimize(copy.deepcopy(stock))
    with runs():
        assert_close(torch.vmap(ours)(x), torch.vmap(stock)(x))


@pytest.mark.parametrize("kind", [nn.Conv2d, nn.ConvTranspose2d])
def test_bf16_and_autocast(kind):
    stock, x = kind(8, 12, 3), torch.randn(2, 8, 9, 9)
    with torch.autocast("cpu"):
        assert_matches(stock, x, BF16_ERROR)
    assert_matches(stock.bfloat16(), x.bfloat16(), BF16_ERROR)


def test_fast_math_follows_the_conv_switch(conv_switch, matmul_switch, monkeypatch):
    layer, x = treadle.nn.Conv2d(32, 32, 1), torch.randn(2, 32, 8, 8)
    exact = torch.conv2d(x.double(), layer.weight.double(), layer.bias.double())
    forward, modes = treadle._native.conv, []
    monkeypatch.setattr(
        treadle._native, "conv", lambda *all: modes.append(all[5].name) or forward(*all)
    )
    matmul_switch.fp32_precision = "bf16"
    assert_close(layer(x), exact)
    conv_switch.fp32_precision = "bf16"
    assert (error(layer(x), exact) > 1e-4) == HAS_BF16_INSTRUCTIONS
    assert_close(treadle.optimize(layer, fast_math=False)(x), exact)
    assert modes == ["f32", "fast", "f32"]


def test_the_winograd_keyword():
    printed = run_python(
        """
        import os, torch, treadle
        os.dup2(1, 2)
        x = torch.randn(2, 64, 28, 28, requires_grad=True)
        for winograd in (True, False):
            for freeze in (False, True):
                layer = torch.nn.Conv2d(64, 64, 3, padding=1)
                treadle.optimize(layer, freeze=freeze, winograd=winograd)(x).sum().backward()
                print("next", flush=True)
        """,
        TREADLE_VERBOSE="1",
    )
    reports = printed.split("next")[:-1]
    assert ["winograd" in report for report in reports] == [True, True, False, False]
    assert all("direct" in report for report in reports[2:])


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_resnet_trains_and_then_runs_frozen(layout):
    ours = treadle.optimize(resnet().to(memory_format=layout))
    exact = treadle.restore(copy.deepcopy(ours)).double()
    x, labels = torch.randn(4, 3, 32, 32), torch.randint(10, (4,))

    def train(model, images):
        optimizer = torch.optim.SGD(model.parameters(), 0.05)
        for _ in range(2):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()

    with runs(conv=12, conv_backward=12, linear=2, linear_backward=2):
        train(ours, x)
    train(exact, x.double())
    for actual, expected in zip(ours.parameters(), exact.parameters(), strict=True):
        assert_close(actual.grad, expected.grad, 1e-4)
    with runs(pack_conv=6, packed_conv=6, pack_linear=1, packed_linear=1):
        assert_close(treadle.optimize(ours.eval(), freeze=True)(x), exact.eval()(x.double()))
