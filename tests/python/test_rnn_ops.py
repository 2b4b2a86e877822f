"""`treadle.ops.rnn` and its companions, on NumPy arrays."""

import ml_dtypes
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from recurrent import assert_all_close, tensors_of
from support import BF16_ERROR, assert_close
from treadle import ops

MODULES = {
    "lstm": lambda **options: nn.LSTM(5, 9, 2, proj_size=4, **options),
    "gru": lambda **options: nn.GRU(5, 9, 2, **options),
    "tanh": lambda **options: nn.RNN(5, 9, 2, bias=False, **options),
    "relu": lambda **options: nn.RNN(5, 9, 2, "relu", **options),
}


def array(tensor):
    if isinstance(tensor, torch.Tensor):
        return tensor.detach().float().numpy()
    return [array(part) for part in tensor]


def parts(state):
    return list(state) if isinstance(state, tuple) else [state]


@pytest.mark.parametrize("cell", MODULES)
def test_lengths_states_and_gradients(cell):
    exact, lengths = MODULES[cell](bidirectional=True).double(), [3, 6, 1]
    x = torch.randn(6, 3, 5).double().requires_grad_()
    widths = (4, 9) if cell == "lstm" else (9,)
    states = [torch.randn(4, 3, width).double().requires_grad_() for width in widths]
    state = tuple(states) if cell == "lstm" else states[0]
    packed, final = exact(pack_padded_sequence(x, lengths, enforce_sorted=False), state)
    expected = [pad_packed_sequence(packed)[0], *tensors_of(final)]

    weights, workspace = array(exact.all_weights), bytearray()
    options = {"cell": cell, "bidirectional": True, "lengths": np.array(lengths)}
    output, last = ops.rnn(array(x), weights, array(state), workspace=workspace, **options)
    assert_all_close([output, *parts(last)], expected)

    loss = sum(result.square().sum() / 2 for result in expected)
    gradients = ops.rnn_backward(output, workspace, weights, last, **options)
    of_weights = [gradient for group in gradients["weights"] for gradient in group]
    assert_all_close(
        [gradients["input"], *parts(gradients["state"]), *of_weights],
        torch.autograd.grad(loss, [x, *states, *exact.parameters()]),
    )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("cell", MODULES)
def test_chunks_give_the_bits_of_one_call(cell, dtype):
    exact, x = MODULES[cell]().double(), torch.randn(12, 5)
    packed = ops.pack_rnn(array(exact.all_weights), cell=cell, dtype=dtype)
    whole, final = ops.rnn(x, packed)
    assert whole.dtype == (np.float32 if dtype == "float32" else ml_dtypes.bfloat16)
    assert_close(whole, exact(x.double())[0], *([BF16_ERROR] if dtype == "bfloat16" else []))
    streamed, state = np.empty_like(whole), None
    for chunk in slice(0, 1), slice(1, 8), slice(8, 8), slice(8, 12):
        _, state = ops.rnn(x[chunk], packed, state, out=streamed[chunk])
    assert_all_close([streamed, *parts(state)], [whole, *parts(final)], 0)


def test_dropout_follows_the_seed():
    weights, x = array(MODULES["gru"]().all_weights), torch.randn(6, 3, 5)
    first, again, other = (
        ops.rnn(x, weights, cell="gru", dropout=0.5, seed=seed)[0] for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"cell": None}, TypeError, "cell is None"),
        ({"cell": "LSTM"}, ValueError, "cell is 'LSTM'"),
        ({"cell": "lstm", "state": np.zeros((1, 2, 3), "f")}, TypeError, "state is ndarray"),
        ({"state": np.zeros((1, 3, 3), "f")}, ValueError, "initial_hidden has shape"),
        ({"weights": []}, ValueError, "weights has lists of"),
        ({"weights": [np.zeros((9, 5), "f")]}, TypeError, "weights holds an array"),
        ({"bidirectional": True}, ValueError, "weights has 4 arrays, expected 8"),
        ({"lengths": [1, 5]}, ValueError, r"lengths\[1\] is 5"),
        ({"lengths": [1]}, ValueError, "lengths has 1 entries"),
        ({"dropout": 2}, ValueError, "dropout is 2"),
        ({"workspace": b""}, TypeError, "workspace is bytes"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    arguments = {"weights": array(nn.GRU(5, 3).all_weights), "cell": "gru"} | change
    with pytest.raises(error, match=message):
        ops.rnn(np.zeros((4, 2, 5), "f"), **arguments)


def test_backward_refuses_a_workspace_that_forward_did_not_fill():
    weights = array(nn.GRU(5, 3).all_weights)
    with pytest.raises(ValueError, match="workspace has 64 bytes"):
        ops.rnn_backward(np.zeros((4, 2, 3), "f"), bytearray(64), weights, cell="gru")
