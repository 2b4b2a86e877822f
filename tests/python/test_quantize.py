"""`quantize="int8"` on arrays, in swapped layers, in compiled graphs and in reports."""

import copy
import pickle

import numpy as np
import pytest
import torch
import transformers
from torch import nn

import treadle
from compiling import compiled, tensors_in
from support import as_f64, assert_close, runs
from treadle import ops
from treadle._bridge import internals
from treadle._compile.observe import observe

INT8 = {"freeze": True, "quantize": "int8"}

LAYERS = {
    "linear": (lambda: nn.Linear(200, 70), (2, 5, 200)),
    "transposed_linear": (lambda: transformers.Conv1D(70, 200), (5, 200)),
    "conv1d": (lambda: nn.Conv1d(50, 60, 3, padding=2, dilation=2), (2, 50, 11)),
    "conv2d": (lambda: nn.Conv2d(40, 48, 3, 2, 1, padding_mode="reflect"), (2, 40, 7, 8)),
    "conv3d": (lambda: nn.Conv3d(48, 48, 3, groups=2), (1, 48, 4, 4, 5)),
    "pointwise": (lambda: nn.Conv2d(130, 90, 1), (2, 130, 3, 4)),
    "conv_transpose": (lambda: nn.ConvTranspose2d(40, 48, 3, 2, 1, 1), (2, 40, 4, 5)),
    "lstm": (lambda: nn.LSTM(70, 80, 2, bidirectional=True), (6, 3, 70)),
    "gru": (lambda: nn.GRU(70, 80, batch_first=True), (3, 6, 70)),
}


def distance(actual, expected):
    actual, expected = as_f64(actual), as_f64(expected)
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def assert_is_int8(actual, expected):
    """Near the answer in float, and yet further than float's rounding."""
    assert actual.dtype == expected.dtype
    assert 1e-3 < distance(actual, expected) < 0.025


def operations(seen):
    return [step.operation for run in seen.runs for step in run.steps]


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_arrays(dtype):
    rng = np.random.default_rng(0)

    def draw(*shape):
        return (rng.standard_normal(shape) / 8).astype(dtype)

    x, matrix = draw(9, 300), draw(256, 300)
    packed = ops.pack_linear(matrix, activation="relu", quantize="int8")
    assert packed.quantized
    assert packed.nbytes < 0.28 * 4 * matrix.size
    assert_is_int8(ops.linear(x, packed), ops.linear(x, matrix, activation="relu"))
    np.testing.assert_array_equal(ops.linear(x[3], packed), ops.linear(x, packed)[3])

    image, filters = draw(2, 40, 6, 6), draw(40, 40, 3, 3)
    packed = ops.pack_conv(filters, padding=1, quantize="int8")
    assert_is_int8(ops.conv(image, packed), ops.conv(image, filters, padding=1))

    weights = [[draw(300, 300), draw(300, 100)]]
    packed = ops.pack_rnn(weights, cell="gru", quantize="int8")
    assert_is_int8(ops.rnn(x, packed)[0], ops.rnn(x, weights, cell="gru")[0])


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_gives_the_same_bits_swapped_and_compiled(name):
    make, shape = LAYERS[name]
    stock, x = make().eval(), torch.randn(shape)
    eager = tensors_in(treadle.optimize(copy.deepcopy(stock), **INT8)(x))[0]
    assert_is_int8(eager, tensors_in(stock(x))[0])
    with observe() as seen:
        assert torch.equal(tensors_in(compiled(stock, **INT8)(x))[0], eager)
    assert any(each.startswith("int8") for each in operations(seen))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("compile", [False, True])
def test_narrow_types_stay_and_amx_declines_nothing(dtype, compile, monkeypatch):
    stock, x = nn.Linear(256, 128).to(dtype), torch.randn(4, 256).to(dtype)
    monkeypatch.setattr(internals, "has_amx", True)
    monkeypatch.setattr(internals, "has_amx_f16", True)
    model = treadle.optimize(copy.deepcopy(stock), compile=compile, **INT8)
    model(x)
    with runs(**{"program" if compile else "packed_linear": 1}):
        assert_is_int8(model(x), stock(x))


def test_it_needs_freeze_and_a_known_name():
    model = nn.Linear(4, 4)
    for refused in (
        lambda **options: treadle.optimize(model, **options),
        lambda **options: treadle.report(model, torch.ones(4), **options),
        lambda **options: compiled(model, **options)(torch.ones(4)),
    ):
        with pytest.raises(Exception, match=r"quantize needs freeze=True.*trained"):
            refused(quantize="int8")
        with pytest.raises(Exception, match="quantize is 'int7', expected 'int8', 'int4' or None"):
            refused(quantize="int7", freeze=True)
    assert type(model) is nn.Linear
    with pytest.raises(ValueError, match="quantize is True, expected 'int8', 'int4' or None"):
        ops.pack_linear(np.ones((2, 2), np.float32), quantize=True)


@pytest.mark.parametrize("compile", [False, True])
def test_exclude_keeps_a_layer_in_float(compile):
    stock, x = nn.Sequential(nn.Linear(256, 256), nn.Linear(256, 128)), torch.randn(3, 256)
    model = treadle.optimize(copy.deepcopy(stock), exclude="1", compile=compile, **INT8)
    assert_close(model(x), stock[1](treadle.optimize(stock[0], **INT8)(x)))


def test_new_weights_are_rounded_again_and_restore_gives_float():
    stock, x = nn.Linear(256, 128), torch.randn(3, 256)
    model = treadle.optimize(nn.Linear(256, 128), **INT8)
    model(x)
    model.load_state_dict(stock.state_dict())
    assert_is_int8(model(x), stock(x))
    assert torch.equal(pickle.loads(pickle.dumps(model))(x), model(x))
    assert_close(treadle.optimize(model, freeze=True)(x), stock(x))
    assert torch.equal(treadle.restore(model)(x), stock(x))


@pytest.mark.parametrize("compile", [False, True])
def test_it_warns_while_a_layer_has_to_run_in_float(compile):
    stock, x = nn.Linear(256, 128), torch.randn(3, 256)
    model = treadle.optimize(copy.deepcopy(stock), compile=compile, **INT8)
    model(x)
    held = model.bias.numpy()
    with pytest.warns(UserWarning, match=r"quantize is not applied .* \[128, 256\]"):
        assert_close(model(x), stock(x))
    del held
    assert_is_int8(model(x), stock(x))


def test_an_exported_graph_stays_in_int8():
    model = nn.Sequential(nn.Conv1d(50, 60, 3), nn.Linear(100, 100), nn.GRU(100, 80))
    x = torch.randn(2, 50, 102)
    expected = treadle.optimize(model, **INT8)(x)[0]
    exported = torch.export.export(model, (x,)).module()
    assert torch.equal(exported(x)[0], expected)
    assert torch.equal(compiled(exported)(x)[0], expected)


@pytest.mark.parametrize("name", ["linear", "conv2d", "gru"])
def test_an_input_still_gets_its_gradient(name):
    make, shape = LAYERS[name]
    stock, x = make(), torch.randn(shape, requires_grad=True)
    with torch.enable_grad():
        actual, expected = (
            torch.autograd.grad(tensors_in(model(x))[0].sum(), x)[0]
            for model in (treadle.optimize(copy.deepcopy(stock), **INT8), stock)
        )
    assert_close(actual, expected)


def test_a_padded_sentence_keeps_its_bits_and_rows_are_rounded_once():
    config = transformers.BertConfig(
        vocab_size=50,
        hidden_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=256,
    )
    stock = transformers.BertModel(config, add_pooling_layer=False).eval()
    model = treadle.optimize(copy.deepcopy(stock), compile=True, **INT8)
    tokens = torch.randint(1, 50, (2, 300))

    def states(model, length, padded):
        mask = torch.arange(padded) < torch.tensor([[length], [padded]])
        return model(tokens[:, :padded].clone(), mask.long()).last_hidden_state[0, :length]

    for length in 3, 20, 140:
        with observe() as seen:
            padded = states(model, length, 300)
        assert torch.equal(states(model, length, length), padded)
        assert distance(padded, states(stock, length, length)) < 0.025
    assert operations(seen)[-7:] == [
        "int8 linear x3",
        "attention",
        "int8 linear + residual",
        "layer_norm + quantize",
        "int8 linear + gelu + quantize",
        "int8 linear + residual",
        "layer_norm",
    ]


@pytest.mark.parametrize(
    ("switch", "fast_math", "math"),
    [("none", None, "fast"), ("tf32", None, "fast"), ("ieee", None, "f32"), ("none", False, "f32")],
)
def test_attention_takes_bf16_unless_that_is_turned_off(switch, fast_math, math, matmul_switch):
    matmul_switch.fp32_precision = switch
    attend, x = nn.functional.scaled_dot_product_attention, torch.randn(1, 2, 9, 16)
    with observe() as seen:
        actual = compiled(lambda x: attend(x, x, x), fast_math=fast_math, **INT8)(x)
    assert distance(actual, attend(x, x, x)) < 0.01
    assert [each.name for each in seen.runs[0].math] == [math]


class _Paths(nn.Module):
    def __init__(self):
        super().__init__()
        self.faint, self.main = nn.Linear(128, 128), nn.Linear(128, 128)
        self.tiny = nn.Linear(128, 1)

    def forward(self, x):
        return 0.01 * self.faint(x) + self.main(x) + self.tiny(x)


@pytest.mark.parametrize("compile", [False, True])
def test_a_report_names_the_costliest_layers_and_those_in_float(compile):
    model = _Paths()
    report = treadle.report(model, torch.randn(16, 128), compile=compile, **INT8)
    main, faint = report.quantized
    assert (main.module, faint.module, report.in_float) == ("main", "faint", ("tiny",))
    assert main.effect == pytest.approx(report.error, rel=0.1)
    assert faint.effect < main.effect / 30
    assert 1e-3 < faint.error < 0.03
    assert report.packed_bytes < 0.3 * 4 * sum(each.numel() for each in model.parameters())
    assert "quantize='int8'" in repr(report)
    assert "neither time nor memory on this CPU: tiny" in " ".join(repr(report).split())
    assert all(each.requires_grad for each in model.parameters())


def test_a_report_lists_no_layer_that_pytorchs_fused_path_passes_by():
    model = nn.TransformerEncoderLayer(128, 2, 256, batch_first=True)
    report = treadle.report(model, torch.randn(2, 5, 128), compile=False, **INT8)
    assert (report.steps, report.quantized) == ((), ())
