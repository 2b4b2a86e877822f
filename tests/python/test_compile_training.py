"""The forward and the backward graph of a training step each become a Program."""

import copy
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional as f

import treadle
from compiling import MODEL_ERROR, Function, heavy_work_left, with_seeded_statistics
from recurrent import assert_all_close, assert_same, results_and_gradients
from support import BF16_ERROR, F16_ERROR, assert_close, counting, mlp, runs
from training import check_step, leaf, operations, twins
from treadle import _native
from treadle._compile import programs, runner, schedule
from treadle._compile.observe import observe


@pytest.fixture(autouse=True)
def _small_work_counts(monkeypatch):
    monkeypatch.setattr(programs, "_FEW_ELEMENTS", 0)


class Block(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(8, 8, 3, 1, 1, bias=False), nn.BatchNorm2d(8))
        self.second = nn.Sequential(
            nn.Conv2d(8, 8, 3, 1, 1, groups=8, bias=False), nn.BatchNorm2d(8)
        )
        self.activation = activation

    def forward(self, x):
        return self.activation(self.second(self.activation(self.first(x))) + x)


def classifier(activation=None):
    stem = nn.Conv2d(3, 8, 3, 2, 1), nn.MaxPool2d(3, 2, 1), Block(activation or nn.ReLU(True))
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)
    return with_seeded_statistics(nn.Sequential(*stem, *head)).train()


@pytest.mark.parametrize(
    ("activation", "name"), [(nn.ReLU6(inplace=True), "clamp"), (nn.SiLU(), "silu")]
)
def test_a_residual_network_is_fused_and_stays_channels_last(activation, name):
    ours, exact = twins(model := classifier(activation))
    forward, backward = check_step(ours, exact, torch.randn(4, 3, 19, 14), limit=MODEL_ERROR).runs
    assert_all_close(model.buffers(), exact.buffers())
    assert any(each.startswith(f"batch_norm + {name}") for each in operations(forward))
    assert any(each.startswith(f"batch_norm + residual + {name}") for each in operations(backward))
    assert "conv input gradient + residual" in operations(backward)
    assert "copy" not in operations(forward) + operations(backward)


@pytest.mark.parametrize(
    ("amounts", "pads"),
    [((0, 1, 0, 1), 0), ((2, 1, 5, 0), 0), ((0, 0, 0, 0), 0), ((1, -1, 0, 2), 3)],
)
def test_zeros_around_an_image_are_folded_into_both_passes(amounts, pads):
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.ZeroPad2d(amounts), nn.Conv2d(4, 6, 3, 2, 1))
    forward, backward = check_step(*twins(model), leaf(2, 3, 8, 7)).runs
    assert (operations(forward) + operations(backward)).count("pad") == pads


def test_one_graph_trains_at_any_size():
    ours, exact = twins(classifier(), dynamic=True)
    check_step(ours, exact, leaf(2, 3, 19, 17), limit=MODEL_ERROR)
    with torch.compiler.set_stance("fail_on_recompile"):
        check_step(ours, exact, leaf(4, 3, 16, 22), limit=MODEL_ERROR)


def test_batch_norm_in_eval_mode():
    check_step(*twins(classifier().eval()), leaf(2, 3, 9, 7), limit=MODEL_ERROR)


def test_a_transformer_layer_is_fused():
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, activation="gelu", batch_first=True)
    forward, backward = check_step(*twins(layer), leaf(3, 7, 16), limit=MODEL_ERROR).runs
    assert {"attention", "linear + gelu", "layer_norm"} <= {*operations(forward)}
    fused = {"attention gradient", "linear + gelu gradient", "linear + residual"}
    assert fused <= {*operations(backward)}


@pytest.mark.parametrize(
    ("make", "shape", "layout"),
    [
        (lambda: nn.Conv1d(4, 6, 3, 2, groups=2, bias=False), (2, 4, 10), torch.contiguous_format),
        (lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1), (2, 4, 5, 3), torch.channels_last),
        (lambda: nn.ConvTranspose2d(4, 6, 2, 1, 0, 2, 2, dilation=3), (2, 4, 5, 3), None),
        (lambda: nn.Conv3d(4, 6, 2, dilation=2), (1, 4, 4, 3, 5), torch.channels_last_3d),
    ],
)
def test_convolutions_have_the_traced_strides(make, shape, layout):
    layer, x = make(), torch.randn(shape).to(memory_format=layout).requires_grad_()
    ours, exact = twins(layer)
    check_step(ours, exact, x)
    assert ours(x).stride() == layer(x).stride()


def _side_by_side(*functions):
    return Function(lambda *x: torch.cat([each(*x).flatten() for each in functions]))


_ACTIVATIONS = _side_by_side(
    *(f.relu, f.gelu, f.silu, f.hardswish, f.hardsigmoid, torch.tanh, torch.sigmoid),
    lambda x: f.gelu(x, approximate="tanh") + f.leaky_relu(x, 0.2) + f.hardtanh(x, -0.5, 1),
    lambda x: x.softmax(1) + x.log_softmax(-1) + x[:, 1:2, :, -1:] + x[1],
)
_POOLS = _side_by_side(
    lambda x: f.max_pool2d(x, 3, 2, 1, ceil_mode=True),
    lambda x: f.max_pool3d(x, 2, 1, dilation=(1, 2, 1)),
    lambda x: f.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
    lambda x: f.adaptive_avg_pool2d(x, (3, 2)),
)
_NORMS = _side_by_side(
    lambda x: f.layer_norm(x, x.shape[2:], x[0, 0], x[0, 1]),
    lambda x: f.group_norm(x, 2, x[0, :, 0, 0], x[1, :, 0, 0]),
    lambda x: f.batch_norm(x, None, None, training=True) + f.instance_norm(x),
    lambda x: f.rms_norm(x, x.shape[3:], x[0, 0, 0], 1e-5),
)
_PRODUCTS = _side_by_side(
    lambda x: torch.addmm(x[0, 0, :, :1], x[0, 1], x[1, 1].T, beta=0.5, alpha=-2),
    lambda x: x @ x.mT,
    lambda x: f.scaled_dot_product_attention(
        x, x[:, :2], x[:, 2:], is_causal=True, enable_gqa=True
    ),
    lambda x: f.embedding(torch.arange(9) % 4, x[0, 0], padding_idx=1),
)


@pytest.mark.parametrize("model", [_ACTIVATIONS, _POOLS, _NORMS, _PRODUCTS])
def test_the_gradient_of_each_operator(model):
    check_step(*twins(model), leaf(2, 4, 6, 8))


@pytest.mark.parametrize(
    ("dtype", "limit"), [(torch.bfloat16, BF16_ERROR), (torch.float16, F16_ERROR)]
)
def test_autocast(dtype, limit):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.GroupNorm(2, 8), nn.Linear(5, 4), nn.LayerNorm(4))
    ours, exact = twins(model)
    with torch.autocast("cpu", dtype):
        check_step(ours, exact, x := leaf(2, 3, 9, 7), limit=3 * limit)
        assert ours(x).dtype is model(x).dtype


@pytest.mark.parametrize(
    ("option", "switch", "math"),
    [(True, "none", "fast"), (None, "bf16", "fast"), (False, "bf16", "f32")],
)
def test_fast_math_reaches_both_passes(option, switch, math, matmul_switch):
    matmul_switch.fp32_precision = switch
    ours, exact = twins(Function(torch.mm), fast_math=option)
    seen = check_step(ours, exact, leaf(4, 5), leaf(5, 3), limit=BF16_ERROR)
    assert [run.math for run in seen.runs] == [{getattr(_native.Math, math)}] * 2


def test_float64_stays_with_pytorch():
    with runs():
        assert_same(*twins(nn.Linear(5, 3).double()), leaf(4, 5).double())


def test_a_forgotten_no_grad_sees_the_current_weights():
    model, x = classifier().eval(), torch.randn(2, 3, 9, 7)
    ours, _ = twins(model, freeze=True)
    with runs(program=2):
        ours(x)
        model[0].weight.data[1, 2] += 1
        assert_close(ours(x), model(x))


def test_pytorchs_own_nodes_get_the_traced_strides_back():
    def shuffled(x, weight):
        image = f.conv2d(x, weight)
        return f.conv2d(image.view(2, -1).cumprod(1).view(image.shape) + image, weight)

    with observe() as seen:
        assert_same(*twins(Function(shuffled)), leaf(2, 2, 3, 3), leaf(2, 2, 1, 2))
    assert seen.runs
    assert "aten.cumprod.default" in {node.op for node in seen.left}


def test_pytorch_takes_any_program_that_declines(monkeypatch):
    def decline(*_):
        raise _native.Error("declined")

    monkeypatch.setattr(schedule, "_LEAST_FREED_BYTES", 1)
    ours, exact = twins(classifier(), dynamic=True)
    monkeypatch.setattr(runner, "_run", decline)
    with runs():
        assert_same(ours, exact, leaf(2, 3, 19, 17), limit=MODEL_ERROR)


def test_a_large_backward_pass_frees_what_was_saved_as_it_goes(monkeypatch):
    monkeypatch.setattr(schedule, "_LEAST_FREED_BYTES", 1)
    saved, alive, run = [], [], runner._run

    def counting_run(*arguments):
        alive.append(sum(each() is not None for each in saved))
        return run(*arguments)

    def pack(tensor):
        if tensor.shape == (5, 8):
            saved.append(weakref.ref(tensor.untyped_storage()))
        return tensor

    monkeypatch.setattr(runner, "_run", counting_run)
    ours, _ = twins(nn.Sequential(*(nn.Linear(8, 8) for _ in range(5))))
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        loss = ours(torch.randn(5, 8)).sum()
    loss.backward()
    assert alive[1] == 5
    assert alive[-1] <= 2


def test_a_graph_is_retained_and_takes_batched_gradients():
    model, x = mlp(), leaf(3, 24)
    ours, _ = twins(model)
    cotangents = torch.randn(2, 3, 8)
    (expected,) = torch.autograd.grad(model(x), x, cotangents, is_grads_batched=True)
    output = ours(x)
    for cotangent, wanted in zip(cotangents, expected, strict=True):
        assert_close(torch.autograd.grad(output, x, cotangent, retain_graph=True)[0], wanted)
    assert_close(torch.autograd.grad(output, x, cotangents, is_grads_batched=True)[0], expected)


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk, self.first, self.second = mlp(), nn.Linear(8, 2), nn.Linear(8, 3)

    def forward(self, x):
        features = self.trunk(x)
        return features, self.first(features), self.second(features).square().sum()


def test_the_trunk_of_several_outputs_is_compiled_and_keeps_eagers_meaning():
    model, x = TwoHeads(), torch.randn(5, 24)
    stock = copy.deepcopy(model)
    treadle.optimize(model, compile=True)
    gradients = []
    with observe() as seen:
        for each in (model, stock):
            features, _, loss = each(x)
            features.retain_grad()
            loss.backward()
            assert each.first.weight.grad is None
            gradients.append([features.grad, each.trunk[0].weight.grad, each.second.bias.grad])
    assert_all_close(*gradients)
    assert len(seen.runs) == 2


class Adapted(nn.Module):
    def __init__(self, base, adapter):
        super().__init__()
        self.base, self.lora = base, adapter

    def forward(self, x):
        return (self.base(x) + self.lora(x)).tanh()


def test_frozen_layers_stay_packed_in_both_passes():
    def adapted_linear():
        return Adapted(nn.Linear(7, 7), nn.Sequential(nn.Linear(7, 2), nn.Linear(2, 7)))

    conv = Adapted(nn.Conv2d(3, 4, 3, 2, 1), nn.Conv2d(3, 4, 1, 2))
    model, x = nn.Sequential(adapted_linear(), adapted_linear(), conv), leaf(2, 3, 6, 7)
    treadle.optimize(model, freeze=True, compile=True, exclude="*.lora")
    exact = treadle.restore(copy.deepcopy(model)).double()
    for name, parameter in exact.named_parameters():
        parameter.requires_grad_("lora" in name)
    with counting() as first:
        results_and_gradients(model, x)
    with counting() as second, observe() as seen:
        assert_same(model, exact, x)
    assert (first["pack_program"], second["pack_program"]) == (6, 0)
    assert {node.reason for node in heavy_work_left(seen)} == {"its module is excluded"}
    with torch.no_grad():
        for each in (model, exact):
            each[1].base.weight.data[0] += 1
    assert_same(model, exact, x)
