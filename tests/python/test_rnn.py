"""Recurrent layers and cells against PyTorch in f64."""

import copy
import pickle
import random

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.nn.utils.rnn import pack_padded_sequence, pack_sequence
from torch.utils.checkpoint import checkpoint

import treadle
from recurrent import (
    assert_all_close,
    assert_same,
    doubled,
    loss_of,
    results_and_gradients,
    tensors_of,
    twins,
)
from support import BF16_ERROR, assert_close, runs
from treadle._bridge import frozen, internals
from treadle._native import Math

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")

LAYERS, CELLS = [nn.LSTM, nn.GRU, nn.RNN], [nn.LSTMCell, nn.GRUCell, nn.RNNCell]
F32, BF16 = torch.float32, torch.bfloat16


class Draw(random.Random):
    def flip(self):
        return self.random() < 0.5

    def tensor(self, *shape):
        values = torch.randn(shape) if self.flip() else torch.randn(*shape, 2)[..., 0]
        return values.requires_grad_(self.flip())

    def module(self, stock):
        hidden, options = self.choice([3, 8, 17, 40]), {"bias": self.flip()}
        if stock in (nn.RNN, nn.RNNCell):
            options["nonlinearity"] = self.choice(["tanh", "relu"])
        if stock in LAYERS:
            options |= {"num_layers": self.randint(1, 3), "bidirectional": self.flip()}
            options["batch_first"] = self.flip()
        if stock is nn.LSTM and self.flip():
            options["proj_size"] = self.randint(2, hidden - 1)
        return stock(self.choice([1, 5, 16, 33]), hidden, **options)

    def arguments(self, module):
        size, steps = self.randint(1, 7), self.randint(1, 6)
        form = self.choice(["unbatched", "batched", "batched", "sorted", "unsorted"])
        batch = () if form == "unbatched" else (size,)
        if isinstance(module, nn.RNNCellBase):
            input = self.tensor(*batch, module.input_size)
            leading, width = batch, module.hidden_size
        else:
            leading = (module.num_layers * (1 + module.bidirectional), *batch)
            width = module.proj_size or module.hidden_size
            axes = (*batch, steps) if module.batch_first else (steps, *batch)
            input = self.tensor(*axes, module.input_size)
            if form.endswith("sorted"):
                lengths = [self.randint(1, steps) for _ in range(size)]
                if form == "sorted":
                    lengths.sort(reverse=True)
                input = pack_padded_sequence(input, lengths, module.batch_first, form == "sorted")
        state = self.tensor(*leading, width)
        if isinstance(module, nn.LSTM | nn.LSTMCell):
            state = state, self.tensor(*leading, module.hidden_size)
        return input, state if self.flip() else None


def strides(tensor):
    return [stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("stock", LAYERS + CELLS)
def test_random_options(stock, seed, request):
    draw = Draw(request.node.name)
    freeze = draw.random() < 0.3
    ours, exact = twins(draw.module(stock), freeze=freeze)
    assert type(ours) is getattr(treadle.nn, stock.__name__)
    for parameter, twin in zip(ours.parameters(), exact.parameters(), strict=True):
        twin.requires_grad = parameter.requires_grad = not freeze and draw.random() < 0.8
    arguments = draw.arguments(ours)
    used = draw.choice([slice(None), slice(1), slice(-1, None)])
    trains = any(leaf.requires_grad for leaf in (*tensors_of(arguments), *ours.parameters()))
    calls = {"packed_rnn" if freeze else "rnn": 1} | ({"rnn_backward": 1} if trains else {})
    with runs(**calls):
        actual, expected = assert_same(ours, exact, *arguments, used=used)
    assert strides(actual[0]) == strides(expected[0])
    assert {tensor.dtype for tensor in actual} == {F32}


@pytest.mark.parametrize("stock", [nn.LSTM, nn.GRU])
def test_gradients_of_three_bidirectional_layers(stock):
    ours, exact = twins(stock(8, 8, 3, bidirectional=True))
    with runs(rnn=1, rnn_backward=1):
        assert_same(ours, exact, torch.randn(9, 4, 8, requires_grad=True))


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("stock", LAYERS + CELLS)
def test_bf16(stock, freeze):
    ours, exact = twins(stock(24, 32).bfloat16().requires_grad_(not freeze), freeze=freeze)
    x = torch.randn((5, 6, 24) if stock in LAYERS else (6, 24), dtype=BF16, requires_grad=True)
    with runs(**{"packed_rnn" if freeze else "rnn": 1}, rnn_backward=1):
        actual, _ = assert_same(ours, exact, x, limit=BF16_ERROR)
    assert {tensor.dtype for tensor in actual} == {BF16}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("stock", LAYERS + CELLS)
def test_autocast_gives_pytorchs_types(stock, seed, request):
    draw = Draw(request.node.name)
    module = draw.module(stock)
    input, state = draw.arguments(module)
    input = input.to(draw.choice([F32, BF16]))
    ours, exact = twins(copy.deepcopy(module))
    # PyTorch's fused LSTM, whose results are all bf16, does not run on every CPU.
    fused = stock is nn.LSTM and not module.proj_size and isinstance(input, torch.Tensor)
    with runs(rnn=1), torch.autocast("cpu"):
        actual = tensors_of(ours(input, state))
        types = [BF16] * 3 if fused else [part.dtype for part in tensors_of(module(input, state))]
    assert [tensor.dtype for tensor in actual] == types
    assert_all_close(actual, tensors_of(exact(*doubled((input, state)))), BF16_ERROR)
    with runs(rnn_backward=1):
        loss_of(actual).backward()


def test_a_frozen_layer_packs_again_for_autocast_and_for_new_weights():
    ours, x = treadle.optimize(nn.GRU(8, 8, 2), freeze=True), torch.randn(4, 3, 8)
    with runs(pack_rnn=1, packed_rnn=2), torch.autocast("cpu"):
        ours(x), ours(x)
    ours(x)
    ours.bias_hh_l1.data.add_(1)
    with runs(pack_rnn=1, packed_rnn=1):
        assert_same(ours, treadle.restore(copy.deepcopy(ours)).double().requires_grad_(False), x)


def test_fast_math_follows_the_rnn_switch(matmul_switch, rnn_switch):
    ours, x = treadle.optimize(nn.GRU(8, 8), freeze=True), torch.randn(4, 3, 8)
    matmul_switch.fp32_precision = "bf16"
    with runs(packed_rnn=1):
        expected = ours(x)
    rnn_switch.fp32_precision = "bf16"
    with runs(pack_rnn=1, packed_rnn=1):
        assert_all_close(ours(x), expected, BF16_ERROR)
    assert frozen.find(tuple(ours.parameters()), (Math.fast, F32, ("gru", 4, False), None))


REWEIGHTINGS = {
    "weight_norm": nn.utils.weight_norm,
    "parametrized": parametrizations.weight_norm,
    "pruned": lambda module, name: prune.l1_unstructured(module, name, 0.5),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("how", REWEIGHTINGS)
@pytest.mark.parametrize(("stock", "name"), [(nn.LSTM, "weight_hh_l0"), (nn.GRUCell, "weight_hh")])
def test_weights_that_are_made_on_each_call(stock, name, how, freeze):
    ours, exact = stock(6, 9), stock(6, 9).double()
    for module in ours, exact:
        REWEIGHTINGS[how](module, name)
    treadle.optimize(ours, freeze=freeze)
    exact.requires_grad_(not freeze)
    state = torch.randn(4, 9) if stock is nn.GRUCell else None
    for _ in range(2):
        for parameter in ours.parameters():
            parameter.data.uniform_(-0.5, 0.5)
        exact.load_state_dict(ours.state_dict())
        with runs(rnn=1, rnn_backward=1):
            assert_same(ours, exact, torch.randn(4, 6, requires_grad=True), state)
    assert not isinstance(treadle.restore(ours), treadle.nn._layer.Layer)


class Subclass(nn.LSTM):
    pass


@pytest.mark.parametrize("stock", [nn.GRU, nn.LSTMCell, Subclass])
def test_copies_run_on_treadle_and_restore(stock):
    ours, exact = twins(stock(6, 9))
    for twin in copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)):
        with runs(rnn=1, rnn_backward=1):
            assert_same(twin, exact, torch.randn(4, 6))
        assert type(treadle.restore(twin)) is stock


def zeros(*shapes):
    return tuple(torch.zeros(shape) for shape in shapes)


BAD_CALLS = {
    "both states": (nn.LSTM, torch.zeros(5, 1, 8), zeros((4, 1, 1), (3, 2, 1))),
    "cell state": (nn.LSTM, torch.zeros(5, 2, 8), zeros((3, 2, 8), (3, 1, 8))),
    "half a state": (nn.LSTM, torch.zeros(5, 2, 8), (torch.zeros(3, 2, 8), None)),
    "batched state": (nn.GRU, torch.zeros(5, 8), torch.zeros(3, 1, 8)),
    "unbatched state": (nn.GRU, torch.zeros(5, 1, 8), torch.zeros(3, 8)),
    "state's type": (nn.GRU, torch.zeros(5, 8), torch.zeros(3, 8, dtype=BF16)),
    "packed": (nn.GRU, pack_sequence(zeros((3, 8), (2, 8))), torch.zeros(3, 3, 8)),
    "features": (nn.RNN, torch.zeros(5, 2, 7), None),
    "axes": (nn.RNN, torch.zeros(8), None),
    "type": (nn.LSTM, torch.zeros(5, 8, dtype=BF16), None),
    "no steps": (nn.GRU, torch.zeros(0, 2, 8), None),
    "cell's batch": (nn.LSTMCell, torch.zeros(2, 8), zeros((3, 8), (3, 8))),
    "cell's axes": (nn.GRUCell, torch.zeros(1, 2, 8), None),
}


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("case", BAD_CALLS)
def test_bad_calls_get_pytorchs_errors(case, freeze):
    stock, *arguments = BAD_CALLS[case]
    module = stock(8, 8, 3) if stock in LAYERS else stock(8, 8)
    with pytest.raises((RuntimeError, ValueError, AttributeError)) as expected:
        module(*arguments)
    with pytest.raises(expected.type) as actual:
        treadle.optimize(module, freeze=freeze)(*arguments)
    assert str(actual.value) == str(expected.value)


def test_a_packed_lstm_checks_its_states_before_it_sorts_them():
    packed = pack_sequence(zeros((2, 8), (3, 8)), enforce_sorted=False)
    with pytest.raises(RuntimeError, match=r"Expected hidden\[0\] size \(1, 2, 8\)"):
        treadle.nn.LSTM(8, 8)(packed, zeros((1, 3, 8), (1, 3, 8)))


def test_what_is_left_to_pytorch(monkeypatch):
    (ours, exact), x = twins(nn.GRU(6, 9)), torch.randn(4, 3, 6)
    with runs():
        assert ours(x[:, :0])[0].shape == (4, 0, 9)
        assert_close(torch.func.grad(lambda x: ours(x)[0].sum())(x), input_gradient(exact, x))
        monkeypatch.setattr(internals, "has_amx", True)
        with torch.autocast("cpu"):
            assert_close(ours(x)[0], exact(x.double())[0], BF16_ERROR)
        assert_same(ours.double(), exact, x.double())


def input_gradient(exact, x):
    x = x.double().requires_grad_()
    return torch.autograd.grad(exact(x)[0].sum(), x)[0]


def test_backward_twice_after_the_output_is_overwritten():
    (ours, exact), x = twins(nn.LSTM(6, 9, 2)), torch.randn(4, 3, 6, requires_grad=True)
    with runs(rnn=1, rnn_backward=2):
        loss = ours(x)[0].add_(1).sum()
        first, second = (torch.autograd.grad(loss, x, retain_graph=True)[0] for _ in range(2))
    assert torch.equal(first, second)
    assert_close(first, input_gradient(exact, x.detach()))


def penalty_gradients(module, *arguments):
    """The gradients of the square of the gradients."""
    leaves = [leaf for leaf in (*tensors_of(arguments), *module.parameters()) if leaf.requires_grad]
    loss = loss_of([result.square() for result in tensors_of(module(*arguments))])
    first = torch.autograd.grad(loss, leaves, create_graph=True)
    penalty = sum(gradient.square().sum() for gradient in first)
    return [*first, *torch.autograd.grad(penalty, leaves, materialize_grads=True)]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("stock", LAYERS + CELLS)
def test_double_backward(stock, seed, request):
    draw = Draw(request.node.name)
    ours, exact = twins(draw.module(stock))
    arguments = draw.arguments(ours)
    with runs(rnn=1, rnn_backward=1):
        actual = penalty_gradients(ours, *arguments)
    assert_all_close(actual, penalty_gradients(exact, *doubled(arguments)))


class Masked(nn.Module):
    """Two stock layers in f64, with given factors between them."""

    def __init__(self, module, factors):
        super().__init__()
        self.factors = factors
        self.layers = nn.ModuleList(
            nn.GRU(size, 8, bidirectional=True) for size in (6, 16)
        ).double()
        for own, given in zip(self.parameters(), module.parameters(), strict=True):
            own.data.copy_(given)

    def forward(self, x):
        between, first = self.layers[0](x)
        output, second = self.layers[1](between * self.factors)
        return output, torch.cat((first, second))


def dropout_factors(steps, batch, share):
    """From a ReLU network whose first layer gives ones, and whose second copies."""
    probe = treadle.nn.RNN(1, 16, 2, "relu", dropout=share).requires_grad_(False)
    for parameter in probe.parameters():
        parameter.zero_()
    probe.bias_ih_l0.fill_(1)
    probe.weight_ih_l1.copy_(torch.eye(16))
    torch.manual_seed(1)
    return probe(torch.zeros(steps, batch, 1))[0]


@pytest.mark.parametrize("compute", [results_and_gradients, penalty_gradients])
def test_dropout_is_a_mask_between_layers(compute):
    factors = dropout_factors(20, 5, 0.25)
    assert factors.unique().tolist() == pytest.approx([0, 4 / 3])
    assert factors.mean() == pytest.approx(1, abs=0.06)
    ours = treadle.nn.GRU(6, 8, 2, bidirectional=True, dropout=0.25)
    x = torch.randn(20, 5, 6, requires_grad=True)
    expected = compute(Masked(ours, factors), doubled(x))
    torch.manual_seed(1)
    assert_all_close(compute(ours, x), expected)


def test_both_backward_passes_drop_the_same_values_of_a_packed_batch():
    ours = treadle.nn.LSTM(6, 8, 3, bidirectional=True, proj_size=5, dropout=0.5)
    packed = pack_sequence([torch.randn(steps, 6) for steps in (2, 5, 3)], enforce_sorted=False)
    loss, leaves = loss_of(tensors_of(ours(packed))), list(ours.parameters())
    with runs(rnn_backward=1):
        expected = torch.autograd.grad(loss, leaves, retain_graph=True)
    assert_all_close(torch.autograd.grad(loss, leaves, create_graph=True), expected)


@pytest.mark.parametrize("freeze", [False, True])
def test_dropout_follows_the_seed_and_the_mode(freeze):
    (ours, exact), x = twins(nn.LSTM(6, 8, 2, dropout=0.5), freeze=freeze), torch.randn(4, 3, 6)
    with runs(**{"packed_rnn" if freeze else "rnn": 4}), torch.no_grad():
        torch.manual_seed(1)
        first, second = ours(x)[0], ours(x)[0]
        torch.manual_seed(1)
        assert torch.equal(ours(x)[0], first)
        assert not torch.equal(second, first)
        assert_same(ours.eval(), exact.eval(), x)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_drops_the_same_values_again(reentrant):
    ours, x = treadle.nn.GRU(6, 8, 2, dropout=0.5), torch.randn(4, 3, 6, requires_grad=True)
    torch.manual_seed(1)
    (expected,) = torch.autograd.grad(ours(x)[0].sum(), x)
    torch.manual_seed(1)
    with runs(rnn=2, rnn_backward=1):
        checkpoint(ours, x, use_reentrant=reentrant)[0].sum().backward()
    assert torch.equal(x.grad, expected)


def add_in_place(module, leaf):
    x = leaf * 1
    x += module(x)[0]
    return x.square().sum()


@pytest.mark.parametrize("kind", LAYERS)
def test_the_input_may_be_overwritten(kind):
    ours, exact = twins(kind(8, 8, 2, batch_first=True))
    leaf = torch.randn(4, 3, 8, requires_grad=True)
    with runs(rnn=1, rnn_backward=1):
        actual, expected = (
            torch.autograd.grad(add_in_place(module, x), (x, *module.parameters()))
            for module, x in ((ours, leaf), (exact, doubled(leaf)))
        )
    assert_all_close(actual, expected)


@pytest.mark.parametrize("need", ["graph", "weight", "private name"])
def test_an_overwritten_tensor_that_is_needed_raises(need, monkeypatch):
    layer, leaf = treadle.nn.GRU(8, 8, batch_first=True), torch.randn(4, 3, 8, requires_grad=True)
    with runs(rnn=1):
        loss = add_in_place(layer, leaf)
    if need == "weight":
        layer.weight_hh_l0.detach().add_(1)
    elif need == "private name":
        monkeypatch.setattr(internals, "_can_unpack", False)
    with pytest.raises(RuntimeError, match=r"modified (by an )?inplace"):
        torch.autograd.grad(loss, leaf, create_graph=need == "graph")
