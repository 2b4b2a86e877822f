"""Which modules `optimize` swaps, what they keep, and what `restore` gives back."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune
from transformers.pytorch_utils import Conv1D

import treadle
from support import assert_close, exact_linear, mlp, runs

pytestmark = pytest.mark.filterwarnings("error:.*stay with PyTorch")


class Described(nn.Linear):
    def describe(self):
        return "mine"


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


@pytest.mark.parametrize("freeze", [False, True])
def test_parameters_hooks_and_keys_are_kept_and_restored(freeze):
    model, seen = mlp(), []
    model[0].register_forward_hook(lambda *arguments: seen.append(arguments))
    model[2].bias.requires_grad = False
    parameters, keys, attributes = [*model.parameters()], [*model.state_dict()], {*vars(model[0])}

    assert treadle.optimize(model, freeze=freeze) is model
    assert type(model[0]) is treadle.nn.Linear
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert list(model.state_dict()) == keys
    model(torch.randn(24))
    assert len(seen) == 1

    assert treadle.restore(model) is model
    assert type(model[0]) is nn.Linear
    assert set(vars(model[0])) == attributes
    assert [parameter.requires_grad for parameter in parameters] == [True, True, True, False]
    with runs():
        model(torch.randn(24))


@pytest.mark.parametrize("make", [nn.Linear, Described, lambda i, o: Conv1D(o, i)])
@pytest.mark.parametrize(
    "clone",
    [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), lambda m: m.double().to(torch.float)],
)
def test_swapped_modules_survive_copying(make, clone):
    layer, x = make(12, 7), torch.randn(3, 12)
    stock, text, expected = type(layer), repr(layer), layer(x)
    twin = clone(treadle.optimize(layer))
    assert isinstance(twin, stock)
    assert repr(twin) == text
    with runs(linear=1):
        assert_close(twin(x), expected)
    assert type(treadle.restore(twin)) is stock


def test_conv1d_trains_and_freezes():
    stock, x = Conv1D(7, 12), torch.randn(2, 3, 12, requires_grad=True)
    ours = treadle.optimize(copy.deepcopy(stock))
    with runs(linear=1, linear_backward=1):
        gradients = [
            torch.autograd.grad(layer(x).sin().sum(), (x, layer.weight, layer.bias))
            for layer in (ours, stock)
        ]
    for actual, expected in zip(*gradients, strict=True):
        assert actual.is_contiguous()
        assert_close(actual, expected)
    with runs(pack_linear=1, packed_linear=1):
        assert_close(treadle.optimize(ours, freeze=True)(x), stock(x))


def test_a_forward_of_its_own_is_left_alone():
    patched = nn.Linear(4, 4)
    patched.forward = torch.relu
    model = nn.Sequential(nn.LazyLinear(4), Doubled(4, 4), patched)
    with runs(), pytest.warns(UserWarning, match="100%(.|\n)*Doubled.forward"):
        treadle.optimize(model, freeze=True)(torch.randn(4))
    assert [type(module) for module in model] == [nn.Linear, Doubled, nn.Linear]


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize(
    "wrap",
    [
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
        nn.utils.weight_norm,
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    ],
)
def test_weights_made_on_each_call_take_the_plain_path(wrap, freeze):
    layer, x = wrap(nn.Linear(12, 7)).eval(), torch.randn(3, 12)
    expected, keys = layer(x), list(layer.state_dict())
    with runs(linear=1):
        assert_close(treadle.optimize(layer, freeze=freeze)(x), expected)
    assert list(layer.state_dict()) == keys
    with runs():
        assert torch.equal(treadle.restore(layer)(x), expected)
    assert all(parameter.requires_grad for parameter in layer.parameters())


def test_parametrizations_can_be_removed_and_copies_are_untouched():
    layer, x = parametrizations.weight_norm(nn.Linear(12, 7)), torch.randn(3, 12)
    twin = copy.deepcopy(layer)
    parametrize.remove_parametrizations(treadle.optimize(layer), "weight")
    assert type(layer) is treadle.nn.Linear
    with runs(linear=1):
        assert_close(layer(x), twin(x))


@pytest.mark.parametrize(
    "wrap",
    [
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
        nn.utils.spectral_norm,
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    ],
)
def test_a_weight_that_is_wrapped_while_frozen_trains_after_restore(wrap):
    layer = nn.Linear(12, 7)
    layer.bias.requires_grad = False
    with runs(pack_linear=1, linear=1):
        wrap(treadle.optimize(layer, freeze=True))(torch.randn(12))
    for name, parameter in treadle.restore(layer).named_parameters():
        assert parameter.requires_grad == (name != "bias")


def test_a_weight_that_is_unwrapped_while_frozen_trains_after_restore():
    model = mlp()
    parametrizations.spectral_norm(model[0])
    prune.l1_unstructured(model[2], "weight", 0.5)
    treadle.optimize(model, freeze=True)
    parametrize.remove_parametrizations(model[0], "weight")
    prune.remove(model[2], "weight")
    with runs(pack_linear=2, packed_linear=2):
        model(torch.randn(24))
    assert [weight.requires_grad for weight in treadle.restore(model).parameters()] == [True] * 4


def test_restore_tells_originals_apart_and_outlives_a_tie():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    originals = parametrizations.weight_norm(model[1]).parametrizations.weight
    originals.original0.requires_grad = False
    model[1].bias = model[0].bias
    del treadle.optimize(model, freeze=True)[0]
    assert [weight.requires_grad for weight in treadle.restore(model).parameters()] == [
        True,
        False,
        True,
    ]


def test_excluded_modules_stay_stock_and_train():
    model = nn.Sequential(mlp(), nn.LayerNorm(8), nn.Linear(8, 3))
    treadle.optimize(model, freeze=True, exclude=["0*"])
    assert type(model[0][0]) is nn.Linear
    with runs(packed_linear=1, linear_backward=1):
        model(torch.randn(5, 24)).square().sum().backward()
    trained = {name[0] for name, tensor in model.named_parameters() if tensor.grad is not None}
    assert trained == {"0"}


def test_a_weight_shared_with_an_excluded_module_stays_trainable():
    model = nn.ModuleDict({"table": nn.Embedding(9, 4), "head": nn.Linear(4, 9)})
    model.head.weight = model.table.weight
    treadle.optimize(model, freeze=True, exclude="table")
    assert model.table.weight.requires_grad
    x = torch.randn(4)
    with runs(linear=1):
        assert_close(model.head(x), exact_linear(model.head, x))


def test_a_layer_that_cannot_be_frozen_is_named():
    model = nn.ModuleDict({"up": nn.ConvTranspose1d(4, 4, 3, output_padding=1), "rest": mlp()})
    message = "layer 'up' cannot be frozen: output_padding is"
    with runs(pack_linear=2), pytest.warns(UserWarning, match=message) as caught:
        treadle.optimize(model, freeze=True)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.filterwarnings("error")
def test_work_that_is_meant_for_pytorch_gives_no_warning(monkeypatch):
    monkeypatch.setattr("treadle._bridge.internals.has_amx", True)
    model = mlp()
    model[0].bfloat16()
    model[2].weight = nn.Parameter(model[2].weight.detach().to_sparse())
    with runs():
        treadle.optimize(model, freeze=True)


def test_a_pattern_that_matches_nothing_warns():
    with pytest.warns(UserWarning, match="'lora' matches no module"):
        treadle.optimize(mlp(), exclude=["lora"])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: mlp().double(), "float64; convert"),
        (lambda: mlp().to("meta"), "move them to the CPU"),
        (lambda: torch.jit.script(mlp()), "TorchScript"),
        (lambda: nn.MultiheadAttention(8, 2), "MultiheadAttention"),
        (lambda: nn.TransformerEncoderLayer(8, 2, batch_first=True).eval(), "set_fastpath_enabled"),
    ],
)
def test_warns_when_most_weights_stay_with_pytorch(make, advice):
    with pytest.warns(UserWarning, match=advice):
        treadle.optimize(make(), freeze=True)


@pytest.mark.parametrize(
    "options", [{"frozen": True}, {"freeze": "no"}, {"fast_math": 1}, {"exclude": [nn.Linear]}]
)
def test_bad_options_change_nothing(options):
    model = treadle.optimize(mlp(), freeze=True)
    with pytest.raises(TypeError, match=next(iter(options))):
        treadle.optimize(model, **options)
    with runs(packed_linear=2):
        model(torch.randn(24))


def test_a_model_must_be_a_module():
    with pytest.raises(TypeError, match="model is dict"):
        treadle.optimize({})


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*quantized tensor creation")
@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("make", [mlp, lambda: nn.Sequential(nn.LSTM(4, 4))])
def test_a_model_that_pytorch_has_quantized_gets_a_warning(make, compile):
    model = torch.ao.quantization.quantize_dynamic(make())
    with pytest.warns(UserWarning, match=r"(?s)100% .*quantize_dynamic"):
        treadle.optimize(model, freeze=True, compile=compile)
