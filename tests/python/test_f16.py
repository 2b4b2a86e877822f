"""float16 runs on Treadle by every route, near float64 and with PyTorch's range."""

import copy

import numpy as np
import pytest
import torch
import transformers
from torch import nn

import treadle
from compiling import (
    check,
    compiled,
    heavy_work_left,
    tensors_in,
    twins,
    with_seeded_statistics,
)
from differential import share_that_treadle_ran
from random_graphs import FIRST_F16_SEED
from support import F16_ERROR, assert_close, counting, runs
from treadle import ops
from treadle._bridge import internals
from treadle._compile.observe import observe

F16 = torch.float16

LAYERS = {
    "Linear": (lambda: nn.Linear(70, 50), (60, 70)),
    "Linear, one row": (lambda: nn.Linear(300, 50), (1, 300)),
    "Conv1d": (lambda: nn.Conv1d(6, 10, 5), (2, 6, 30)),
    "Conv2d": (lambda: nn.Conv2d(32, 32, 3, padding=1), (2, 32, 16, 16)),
    "depthwise": (lambda: nn.Conv2d(24, 24, 3, 2, 1, groups=24), (2, 24, 9, 9)),
    "ConvTranspose3d": (lambda: nn.ConvTranspose3d(4, 6, 3, 2), (1, 4, 3, 4, 5)),
    "LSTM": (lambda: nn.LSTM(20, 24, 2, bidirectional=True), (9, 3, 20)),
    "GRU": (lambda: nn.GRU(20, 24), (9, 3, 20)),
    "LSTMCell": (lambda: nn.LSTMCell(20, 24), (3, 20)),
}


def results_and_gradients(layer, x):
    x = x.clone().requires_grad_()
    output = tensors_in(layer(x))[0]
    slope = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).half()
    return [output, *torch.autograd.grad(output, [x, *layer.parameters()], slope.to(output.dtype))]


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_layers_train_and_serve_near_f64(name, compile):
    make, shape = LAYERS[name]
    layer, x = make().half(), torch.randn(shape).half()
    expected = results_and_gradients(copy.deepcopy(layer).double(), x.double())
    if not (compile and name == "LSTMCell"):
        with counting() as calls:
            actual = results_and_gradients(treadle.optimize(layer, compile=compile), x)
        assert calls.total() > 1  # The forward pass, and at least one for the gradients.
        for mine, exact in zip(actual, expected, strict=True):
            assert mine.dtype is F16
            assert_close(mine, exact, F16_ERROR)
    treadle.optimize(layer, freeze=True, compile=compile)(x)
    with counting() as calls, observe() as seen:
        assert_close(tensors_in(layer(x))[0], expected[0], F16_ERROR)
    assert seen.packed_bytes if compile else all(call.startswith("packed") for call in calls)
    assert calls


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize(
    ("stored", "cast"), [(torch.float32, F16), (torch.bfloat16, F16), (F16, torch.bfloat16)]
)
@pytest.mark.parametrize("rows", [1, 70])
def test_autocast_rounds_both_factors_from_any_type(stored, cast, rows, compile):
    layer, x = nn.Linear(64, 40, bias=False).to(stored), torch.randn(rows, 64).to(stored)
    # They cancel unless they are rounded just as PyTorch does.
    layer.weight.data[:, 32:] = -layer.weight.data[:, :32].to(cast)
    x[:, 32:] = x[:, :32].to(cast)
    for freeze in (False, True):
        treadle.optimize(layer, freeze=freeze, compile=compile)
        with counting() as calls, torch.no_grad(), torch.autocast("cpu", cast):
            result = layer(x)
        assert calls
        assert result.dtype is cast
        assert result.abs().max() < 1e-5


@pytest.mark.parametrize("freeze", [False, True])
def test_sums_are_f32_and_results_overflow_and_vanish_as_in_pytorch(freeze):
    layer = nn.Linear(3, 1, bias=False).half()
    layer.weight.data = torch.tensor([[1, 1, 2**-10]]).half()
    rows = [(65504, 15, 0), (65504, 16, 0), (-65504, -16, 0), (65504, 65504, -torch.inf)]
    rows += [(65504, 1, -2048), (0, 0, 2**-14), (0, 0, 2**-15), (2**-24, 0, 2**-15), (2048, 1, 0)]
    x = torch.tensor(rows).half()
    expected = (x.double() @ layer.weight.double().T).half()
    with counting() as calls:
        assert torch.equal(treadle.optimize(layer, freeze=freeze)(x), expected)
    assert calls


def test_a_fused_chain_overflows_and_vanishes_where_eager_does():
    def function(x, identity):
        x = x @ identity  # Enough work for a program.
        return x * 1000 / 1000, x * 1e-4 * 1e4, (x * x).float() + 1, x.float().exp().half()

    inputs = torch.tensor([[1e-4, 0.5, 11.1, 300]]).half(), torch.eye(4).half()
    with counting() as calls:
        assert all(map(torch.equal, compiled(function)(*inputs), function(*inputs)))
    assert calls["program"] == 1


@pytest.mark.parametrize("trains", [False, True])
def test_a_product_is_scaled_before_it_is_rounded(trains):
    def function(x, zeros):
        return (
            torch.addmm(zeros, x, x.T, alpha=0.125),
            torch.addmm(zeros - 60000, x, x.T),
            torch.baddbmm(zeros, x[None], x.T[None], beta=0, alpha=0.125),
        )

    inputs = torch.full((40, 64), 40.0, dtype=F16, requires_grad=trains), torch.zeros(40, 40).half()
    with counting() as calls:
        results = compiled(lambda *both: torch.cat([y.flatten() for y in function(*both)]))(*inputs)
    assert calls
    assert results.unique().tolist() == [12800, 42400]


@pytest.mark.parametrize(("stored", "cast"), [(F16, torch.bfloat16), (torch.bfloat16, F16)])
@pytest.mark.parametrize(
    "make", [nn.GRU, nn.GRUCell, nn.LSTMCell, nn.RNN, lambda *sizes: nn.LSTM(*sizes, proj_size=4)]
)
def test_recurrent_layers_promote_two_narrow_types_as_pytorch_does(make, stored, cast):
    stock, x = make(8, 8).to(stored), torch.randn(3, 8).to(stored)
    ours = treadle.optimize(copy.deepcopy(stock))
    with runs(rnn=1), torch.autocast("cpu", cast):
        mine, theirs = ([part.dtype for part in tensors_in(each(x))] for each in (ours, stock))
    assert mine == theirs


def test_autocast_rounds_weights_before_a_batch_norm_is_folded_in():
    model = nn.Sequential(nn.Conv2d(2, 8, 1, bias=False), nn.BatchNorm2d(8))
    model[0].weight.data[:] = torch.tensor([1 + 2**-12, -1]).view(2, 1, 1)
    fast, _ = twins(model)
    with observe() as seen, torch.autocast("cpu", F16):
        assert not fast(torch.ones(1, 2, 8, 8)).any()
    assert seen.packed_bytes


def test_a_folded_batch_norm_may_scale_weights_out_of_range():
    model = nn.Sequential(nn.Conv2d(8, 8, 1, bias=False), nn.BatchNorm2d(8))
    with_seeded_statistics(model)[1].weight.data *= 1e-4
    model[1].running_var *= 1e4
    model[1].bias.data.zero_()
    fast, stock = twins(model.half())
    check(fast, stock, 1000 * torch.randn(2, 8, 5, 5).half(), limit=F16_ERROR)


@pytest.mark.parametrize("compile", [False, True])
def test_a_checkpoint_runs_as_it_loads(compile, tmp_path):
    sizes = {"hidden_size": 64, "intermediate_size": 128, "vocab_size": 99, "head_dim": 16}
    config = transformers.LlamaConfig(num_hidden_layers=2, num_attention_heads=4, **sizes)
    transformers.LlamaModel(config).half().save_pretrained(tmp_path)
    model, ids = transformers.AutoModel.from_pretrained(tmp_path), torch.randint(99, (2, 11))
    expected = copy.deepcopy(model).double()(ids, use_cache=False).last_hidden_state
    treadle.optimize(model, freeze=True, compile=compile)(ids, use_cache=False)
    with counting() as calls, observe() as seen:
        actual = model(ids, use_cache=False).last_hidden_state
    assert actual.dtype is F16
    assert_close(actual, expected, F16_ERROR)
    if compile:
        assert seen.packed_bytes
        assert not [node for node in heavy_work_left(seen) if "constant" not in node.reason]
    else:
        assert calls == {"packed_linear": 14}


def test_ops_take_and_give_float16():
    draw = np.random.default_rng(0)
    x, weight = (draw.standard_normal(shape).astype(np.float16) for shape in ((5, 40), (30, 40)))
    expected = x.astype(np.float64) @ weight.T
    packed = ops.pack_linear(weight), ops.pack_linear(weight.astype(np.float32), dtype=np.float16)
    for result in (
        *(ops.linear(x, each) for each in (weight, *packed)),
        ops.matmul(x, weight.T),
        ops.conv(x[..., None], weight[..., None])[..., 0],
    ):
        assert result.dtype == np.float16
        assert_close(result, expected, F16_ERROR)
    mixed = ops.linear(torch.from_numpy(x).bfloat16(), weight)
    assert mixed.dtype == np.float32


def test_only_amx_for_f16_leaves_it_to_pytorch(monkeypatch):
    layer, x = treadle.optimize(nn.Linear(8, 8).half()), torch.randn(3, 8).half()
    monkeypatch.setattr(internals, "has_amx", True)
    for has_amx_f16, calls in ((False, {"linear": 1}), (True, {})):
        monkeypatch.setattr(internals, "has_amx_f16", has_amx_f16)
        with runs(**calls):
            layer(x)


@pytest.mark.slow
def test_random_graphs_match_eager():
    assert share_that_treadle_ran(range(FIRST_F16_SEED, FIRST_F16_SEED + 4)) > 0.7
