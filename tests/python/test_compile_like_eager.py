"""Models that Dynamo or AOTAutograd alone would run otherwise than eager does, or not at all."""

import copy
import types

import pytest
import torch
from torch import nn

import treadle
from compiling import MODEL_ERROR, Function, check, compiled, heavy_work_left, twins
from support import assert_close, counting, mlp, runs
from treadle._compile import fallback, internals
from treadle._compile.observe import observe


@pytest.fixture(params=["optimize", "backend"])
def compile_model(request):
    if request.param == "backend":
        return compiled
    return lambda model, **settings: treadle.optimize(model, compile=True, **settings)


def test_an_activation_that_a_hook_captures_gets_its_gradient(compile_model):
    def captured_gradient(model, call):
        seen = []
        model[1].register_forward_hook(lambda _, x, y: seen.append(y))
        output = call(x)
        seen[0].retain_grad()
        output.square().sum().backward()
        return seen[0].grad

    stock = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(36, 2))
    ours, x = copy.deepcopy(stock), torch.randn(2, 3, 5, 5)
    with runs(program=2, linear=1, linear_backward=1):
        actual = captured_gradient(ours, compile_model(ours))
    assert_close(actual, captured_gradient(stock, stock))
    assert_close(ours[0].weight.grad, stock[0].weight.grad)


class WithFeatures(nn.Sequential):
    def forward(self, x):
        features = self[1](self[0](x))
        return self[2](features), features


def test_an_output_gets_the_gradient_of_a_later_one(compile_model):
    def gradient(call):
        output, features = call(x)
        return torch.autograd.grad(output.sum() + features.sum(), features)[0]

    stock, x = WithFeatures(*mlp()), torch.randn(3, 24)
    with runs(program=1, linear=1, linear_backward=1):
        actual = gradient(compile_model(copy.deepcopy(stock)))
    assert_close(actual, gradient(stock))


class TwoHeads(nn.ModuleList):
    def forward(self, x):
        return self[0](x) @ x.mT, self[1](x)


def test_heads_are_trained_apart(compile_model):
    stock, x = (
        TwoHeads([nn.Linear(5, 5), nn.ConvTranspose1d(4, 2, 3, 2, 1, 1)]),
        torch.randn(3, 4, 5),
    )
    with runs(program=1, conv=1):
        actual, expected = compile_model(ours := copy.deepcopy(stock))(x), stock(x)
    for head in 0, 1:
        assert ours[1].weight.grad is None
        (actual[head].square().sum() + expected[head].square().sum()).backward()
        assert_close(ours[head].weight.grad, stock[head].weight.grad)


def test_a_graph_may_be_retained_after_one_that_was_not(compile_model):
    stock, x = mlp(), torch.randn(3, 24)
    fast = compile_model(ours := copy.deepcopy(stock))
    for retains in False, True:
        with counting() as calls:
            (fast(x).sum() + stock(x).sum()).backward(retain_graph=retains)
        assert calls["program"] == 2
    assert_close(ours[0].weight.grad, stock[0].weight.grad)


class Pruned(nn.Linear):
    def __init__(self):
        super().__init__(8, 8)
        self.mask = nn.Buffer(torch.rand(8, 8) * (torch.rand(8, 8) > 0.5))

    def forward(self, x):
        self.weight.data *= self.mask
        return super().forward(x)


class Replacing(Pruned):
    def forward(self, x):
        x = nn.Linear.forward(self, x)
        self.weight.data = self.weight.data * self.mask
        return nn.Linear.forward(self, x)


class Binarised(Pruned):
    def forward(self, x):
        x = nn.Linear.forward(self, x).sigmoid()
        x.data.round_()
        return nn.Linear.forward(self, x)


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("kind", [Pruned, Replacing, Binarised])
def test_writes_to_data_inside_forward(kind, trains, compile_model):
    stock = kind().requires_grad_(trains)
    fast = compile_model(ours := copy.deepcopy(stock), freeze=not trains)
    for x in torch.randn(3, 4, 8):
        with counting() as calls:
            actual, expected = fast(x), stock(x)
        assert calls["linear"] + calls["program"]
        assert_close(actual, expected)
        assert torch.equal(ours.weight, stock.weight)
        if trains:
            (actual + expected).sum().backward()
            assert_close(ours.weight.grad, stock.weight.grad)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("as_floats", [False, True])
@torch.no_grad()
def test_a_padded_encoder_gives_eagers_values_at_the_padding(as_floats, compile_model):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    stock = nn.TransformerEncoder(layer, 2, nn.LayerNorm(16)).eval()
    nn.init.normal_(stock.norm.bias)
    fast = compile_model(copy.deepcopy(stock), freeze=True)
    at_the_end = torch.arange(7) >= torch.tensor([[7], [4], [0]])
    with_a_gap = torch.arange(7) == torch.tensor([[1], [4], [6]])
    for padding, filling in (at_the_end, torch.nan), (with_a_gap, 5):
        x = torch.randn(3, 7, 16).masked_fill(padding[..., None], filling)
        mask = padding.float() if as_floats else padding
        with observe() as seen:
            actual = fast(x, src_key_padding_mask=mask)
        assert seen.runs
        assert not heavy_work_left(seen)
        assert_close(actual, stock(x, src_key_padding_mask=mask), MODEL_ERROR)


@torch.no_grad()
def test_an_encoder_adds_a_float_mask_to_its_scores(compile_model):
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)
    stock, x, bias = nn.TransformerEncoder(layer, 2), torch.randn(2, 7, 16), torch.randn(7, 7)
    fast = compile_model(copy.deepcopy(stock).eval(), freeze=True)
    check(fast, stock.train(), x, mask=bias, limit=MODEL_ERROR)


SOURCE = """
import torch
SCALE, calls = 2.0, 0
class Net(torch.nn.Linear):
    def forward(self, x):
        return torch.relu(super().forward(x)) * SCALE
class Counting(Net):
    def forward(self, x):
        global calls
        calls += 1
        return super().forward(x)
"""


@pytest.mark.parametrize("name", ["a_file_that_was_only_run", "math"])
def test_a_class_whose_module_cannot_be_imported(name):
    module = types.ModuleType(name)
    exec(SOURCE, vars(module))
    (ours, stock), x = twins(nn.Sequential(module.Net(4, 4))), torch.randn(3, 4)
    for module.SCALE in 2.0, 3.0:
        with counting() as calls:
            assert_close(ours(x), stock(x))
        assert calls["program"] == 1
    ours, stock = twins(module.Counting(4, 4))
    assert_close(ours(x), stock(x))
    assert (module.calls, module.__name__) == (2, name)


@torch.no_grad()
def test_the_backend_runs_a_hook_that_is_added_later():
    model, x = mlp(), torch.randn(3, 24)
    fast = compiled(model)
    fast(x)
    model[0].register_forward_hook(lambda _, x, y: y + 1)
    with runs(program=1):
        assert_close(fast(x), model(x))


def test_bad_input_gets_eagers_error_and_leaves_the_model_compiled():
    (ours, stock), x = twins(mlp()), torch.randn(3, 24)
    with pytest.raises(RuntimeError, match=r"^mat1 and mat2 shapes cannot be multiplied"):
        ours(x[:, 1:])
    with runs(program=1, pack_program=2):
        assert_close(ours(x), stock(x))


def test_a_model_that_dynamo_fails_on_runs_in_pytorch(monkeypatch):
    def fail(*_):
        raise KeyError("a bug")

    monkeypatch.setattr("torch._dynamo.symbolic_convert.InstructionTranslator.run", fail)
    (ours, stock), x = twins(mlp()), torch.randn(3, 24)
    with pytest.raises(internals.DynamoError, match="a bug"):
        ours(x)
    monkeypatch.setattr(fallback, "raises_failures", False)
    for _ in range(2):
        with runs(), observe() as seen:
            assert torch.equal(ours(x), stock(x))
    assert "a bug" in seen.left[0].reason


def through_idle_dropout(x):
    hidden = x @ x
    return nn.functional.dropout(hidden, training=False).relu_() + hidden


def after_an_unused_draw(x):
    torch.rand(3)
    return x @ x + torch.rand(80)


FUNCTIONS = {
    "idle dropout": through_idle_dropout,
    "unused draw": after_an_unused_draw,
    "log-sigmoid": lambda x: nn.functional.logsigmoid((x @ x).t()) * 2,
    "power of a number": lambda x: (2 ** (x @ x / 9).t()).view(-1),
    "shuffle": lambda x: torch.channel_shuffle((x @ x).view(1, 8, 10, 80).permute(0, 3, 1, 2), 2),
    "negative base": lambda x: x @ x * (-2) ** (len(x) % 3),
    "rounding to tens": lambda x: x @ x * round(len(x) + 3, -1),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_what_tracing_alone_would_change(name):
    (ours, stock), x, results = twins(Function(FUNCTIONS[name])), torch.randn(80, 80), []
    with counting() as calls:
        for model in ours, stock:
            torch.manual_seed(1)
            results.append(model(x))
    assert calls["program"]
    assert_close(*results)
    assert results[0].stride() == results[1].stride()


def test_a_second_derivative_is_refused_and_never_zero(compile_model):
    fast = compile_model(mlp().requires_grad_(False))
    with pytest.raises(RuntimeError, match="double backward"):
        torch.autograd.functional.hessian(lambda x: fast(x).sum(), torch.randn(24))


def overwriting_a_factor(x):
    factor = (x * 2).permute(1, 0, 2, 3)
    product = factor @ factor.mT
    return product, factor.mul_(3)


@pytest.mark.parametrize("autocast", [False, True])
def test_a_factor_that_eager_copies_may_be_overwritten(autocast, compile_model):
    stock, gradients = Function(overwriting_a_factor), []
    x = torch.randint(3, (2, 3, 4, 5)).float().requires_grad_()
    with runs(matmul=3):
        for model in compile_model(copy.deepcopy(stock)), stock:
            with torch.autocast("cpu", enabled=autocast):
                product, factor = model(x)
            gradients += torch.autograd.grad(product.sum() + factor.sum(), x)
    assert_close(*gradients)
