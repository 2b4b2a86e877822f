"""The contract of `freeze=True`: pack once, and again when the weights change."""

import copy
import ctypes
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import treadle
from support import BF16_ERROR, assert_close, exact_linear, mlp, runs
from treadle._bridge import frozen


@pytest.fixture
def layer():
    with runs(pack_linear=1):
        return treadle.optimize(nn.Linear(24, 24), freeze=True)


@pytest.fixture
def x():
    return torch.randn(5, 24)


@pytest.fixture
def registry():
    frozen.entries.clear()
    return frozen.entries


def test_packs_once_for_every_shape(layer):
    with runs(packed_linear=4):
        for shape in [(24,), (0, 24), (7, 24), (2, 3, 24)]:
            x = torch.randn(shape)
            y = layer(x)
            assert_close(y, exact_linear(layer, x))
            assert not y.requires_grad


def fresh(layer):
    return nn.Linear(24, 24).requires_grad_(False)


def fused_step(weight):
    weight.grad = torch.zeros_like(weight).index_fill_(0, torch.tensor(9), 1)
    torch.optim.SGD([weight], lr=1, fused=True).step()


CHANGES = {
    "one element": lambda layer: layer.weight[3, 5].add_(10),
    "load_state_dict": lambda layer: layer.load_state_dict(fresh(layer).state_dict()),
    "assign": lambda layer: layer.load_state_dict(fresh(layer).state_dict(), assign=True),
    "merge through .data": lambda layer: layer.weight.data.add_(torch.randn(24, 24)),
    "bias through .data": lambda layer: layer.bias.data.add_(1),
    "through NumPy": lambda layer: layer.weight.numpy().fill(0.5),
    "new .data": lambda layer: setattr(layer.weight, "data", torch.randn(24, 24)),
    "transposed .data": lambda layer: setattr(layer.weight, "data", layer.weight.data.t()),
    "no bias": lambda layer: setattr(layer, "bias", None),
    "bf16 and back": lambda layer: layer.bfloat16().float(),
    "swap_tensors": lambda layer: torch.utils.swap_tensors(layer.weight, fresh(layer).weight),
    "one element through .data": lambda layer: layer.weight.data[3, 5].add_(10),
    "one bias through .data": lambda layer: layer.bias.data[11].fill_(-1e4),
    "pruning": lambda layer: layer.weight.data.mul_(torch.rand(24, 24) > 0.02),
    "clamping": lambda layer: layer.weight.data.clamp_(-0.2, 0.2),
    "one row through NumPy": lambda layer: layer.weight.numpy()[7].fill(1),
    "one row through DLPack": lambda layer: torch.from_dlpack(layer.weight)[7].fill_(1),
    "its address": lambda layer: ctypes.memset(layer.weight.data_ptr() + 400, 0, 4),
    "its storage": lambda layer: layer.weight.untyped_storage()[400:404].fill_(0),
    "out= of Treadle's": lambda layer: treadle.ops.linear(
        torch.ones(1, 2), torch.ones(24, 2), out=layer.weight.data[9:10]
    ),
    "a fused optimizer": lambda layer: fused_step(layer.weight),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_seen_and_packed_once(change, layer, x):
    CHANGES[change](layer)
    with runs(pack_linear=1, packed_linear=2):
        layer(x)
        assert_close(layer(x), exact_linear(layer, x))


def test_without_freeze_every_write_is_seen(layer, x):
    treadle.optimize(layer)
    assert layer.weight.requires_grad
    with runs(linear=2):
        layer(x)
        layer.weight.data[3, 5] += 10
        assert_close(layer(x), exact_linear(layer, x))


def test_a_weight_that_trains_again_is_not_packed(layer, x):
    layer.requires_grad_()
    with runs(linear=1, linear_backward=1):
        layer(x).sum().backward()


def test_input_gradients_flow(layer, x):
    with runs(packed_linear=1, linear_backward=1):
        layer(x.requires_grad_()).sum().backward()
    assert_close(x.grad, layer.weight.sum(0).expand_as(x))


def test_autocast_packs_the_original_weight_once(layer, x):
    with runs(pack_linear=1, packed_linear=2):
        for _ in range(2):
            with torch.autocast("cpu"):
                y = layer(x)
    assert y.dtype is torch.bfloat16
    assert_close(y, exact_linear(layer, x), BF16_ERROR)


def test_weights_made_in_inference_mode(x):
    with torch.inference_mode():
        layer = treadle.optimize(nn.Linear(24, 8), freeze=True)
        with runs(pack_linear=1, packed_linear=2):
            layer(x)
            layer.weight[5, 3] = 2
            assert_close(layer(x), exact_linear(layer, x))
    assert treadle.restore(layer).weight.requires_grad


def test_layers_that_share_a_storage_or_a_weight_do_not_repack(x):
    flat = torch.randn(2, 24, 24)
    layers = nn.ModuleList(nn.Linear(24, 24) for _ in range(3))
    layers[0].weight, layers[1].weight = (nn.Parameter(part) for part in flat)
    layers[2].weight = layers[0].weight
    with runs(pack_linear=3, packed_linear=6):
        treadle.optimize(layers, freeze=True)
        for layer in [*layers, *layers]:
            assert_close(layer(x), exact_linear(layer, x))


def dilated_twins(count):
    layers = nn.ModuleList(nn.Conv1d(4, 4, 3, dilation=1 + at, bias=False) for at in range(count))
    for layer in layers:
        layer.weight = layers[0].weight
    return layers


def test_each_form_of_a_shared_weight_is_packed_once():
    stock, x = dilated_twins(2), torch.randn(2, 4, 9)
    with runs(pack_conv=2, packed_conv=4):
        ours = treadle.optimize(copy.deepcopy(stock), freeze=True)
        for at in (0, 1, 0, 1):
            assert_close(ours[at](x), stock[at](x))


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.weight[1, 1, 1].add_(1),
        lambda layer: layer.weight.data.mul_(2),
        lambda layer: setattr(layer, "_treadle_fast_math", True),
    ],
)
def test_forms_are_few_and_a_change_frees_them_all(change, registry):
    layers = treadle.optimize(dilated_twins(frozen._MAX_FORMS + 1), freeze=True)
    assert [len(forms) for forms in registry.values()] == [frozen._MAX_FORMS]
    change(layers[-1])
    with runs(pack_conv=1, packed_conv=1):
        layers[-1](torch.randn(2, 4, 30))
    assert [len(forms) for forms in registry.values()] == [1]


def test_packed_weights_are_freed_with_the_storage(registry, x):
    model = treadle.optimize(mlp(), freeze=True)
    model(x)
    assert len(registry) == 2
    del model[2]
    assert len(registry) == 1
    model.double()
    assert not registry


def test_restore_frees_packed_weights(registry):
    kept, restored = (treadle.optimize(mlp(), freeze=True) for _ in range(2))
    treadle.restore(restored)
    assert len(registry) == 2
    with runs(packed_linear=2):
        kept(torch.randn(24))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_frozen_and_packs_its_own_weights(clone, layer, x):
    expected = layer(x)
    with runs(pack_linear=1, packed_linear=1):
        twin = clone(layer)
        assert torch.equal(twin(x), expected)
    assert treadle.restore(twin).weight.requires_grad
    assert not layer.weight.requires_grad


def test_threads_share_a_frozen_model():
    model, inputs = treadle.optimize(mlp(), freeze=True), torch.randn(64, 50, 24)
    with runs(packed_linear=128), ThreadPoolExecutor(8) as pool:
        outputs = torch.stack(list(pool.map(model, inputs)))
    assert_close(outputs, treadle.restore(model).double()(inputs.double()))
