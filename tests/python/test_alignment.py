"""Arrays at addresses that are no multiple of their element's size, as in safetensors files."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations

import treadle
from recurrent import assert_all_close, results_and_gradients, tensors_of
from support import BF16_ERROR, F32_ERROR, assert_close, runs
from treadle import ops

LAYERS = {
    "linear": lambda: nn.Linear(8, 5),
    "conv": lambda: nn.Conv1d(4, 5, 3),
    "rnn": lambda: nn.LSTM(8, 5),
}


def misaligned(tensor):
    memory = bytearray(tensor.nbytes + 1)
    moved = torch.frombuffer(memory, dtype=tensor.dtype, offset=1).view(tensor.shape)
    assert moved.data_ptr() % 2
    return moved.copy_(tensor.detach())


def misalign_weights(model):
    for weight in model.parameters():
        weight.data = misaligned(weight)
    return model


def are_aligned(model):
    return all(weight.data_ptr() % 4 == 0 for weight in model.parameters())


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("op", LAYERS)
def test_optimize_moves_the_weights(op, mode):
    with mode():
        layer, x = LAYERS[op](), torch.randn(3, 4, 8)
        expected, weights = tensors_of(layer(x)), list(misalign_weights(layer).parameters())
    with runs(**{f"pack_{op}": 1, f"packed_{op}": 1}):
        assert_all_close(tensors_of(treadle.optimize(layer, freeze=True)(x)), expected)
    assert are_aligned(layer)
    assert all(a is b for a, b in zip(layer.parameters(), weights, strict=True))


def test_originals_move_too():
    layer, x = parametrizations.weight_norm(nn.Linear(8, 5)), torch.randn(3, 8)
    expected = layer(x)
    with runs(linear=1):
        assert_close(treadle.optimize(misalign_weights(layer))(x), expected)
    assert are_aligned(layer)


def test_ties_and_views_are_kept():
    flat = misaligned(torch.randn(2, 8, 8))
    model = nn.Sequential(nn.Linear(8, 8), nn.Embedding(8, 8), nn.Embedding(8, 8))
    model[0].weight = model[1].weight = nn.Parameter(flat[1])
    model[2].weight = nn.Parameter(flat[1].t())
    model.whole = nn.Buffer(flat)
    expected = flat[1] + 1
    treadle.optimize(model)[0].weight.data += 1
    assert are_aligned(model)
    for view in (model[1].weight, model[2].weight.t(), model.whole[1]):
        assert torch.equal(view, expected)


@pytest.mark.parametrize("op", LAYERS)
def test_later_weights_and_inputs_are_copied(op):
    stock, x = LAYERS[op](), misaligned(torch.randn(3, 4, 8)).requires_grad_()
    ours = misalign_weights(treadle.optimize(copy.deepcopy(stock)))
    with runs(**{op: 1, f"{op}_backward": 1}):
        actual = results_and_gradients(ours, x)
    assert_all_close(actual, results_and_gradients(stock, x.detach().clone().requires_grad_()))


@pytest.mark.parametrize(
    ("dtype", "limit"), [(torch.float32, F32_ERROR), (torch.bfloat16, BF16_ERROR)]
)
def test_assigned_weights_in_a_buffer_are_read_as_they_are(dtype, limit):
    layer = treadle.optimize(nn.Linear(8, 5, dtype=dtype), freeze=True)
    x = torch.randn(3, 8, dtype=dtype)
    expected = layer(x)
    state = {name: misaligned(value) for name, value in layer.state_dict().items()}
    layer.load_state_dict(state, assign=True)
    with runs(linear=3):
        assert_close(layer(x), expected, limit)
        assert_close(layer(misaligned(x)), expected, limit)
        layer.weight.data.zero_()
        assert torch.equal(layer(x), layer.bias.expand(3, 5))


def test_numpy_arrays_are_copied():
    x, weight = torch.randn(3, 8), torch.randn(5, 8)
    with runs(linear=1):
        y = ops.linear(misaligned(x).numpy(), misaligned(weight).numpy())
    assert type(y) is np.ndarray
    assert_close(y, x @ weight.t())
