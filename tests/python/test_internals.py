"""The private PyTorch names are still there, and Treadle stays right without them."""

import pytest
import torch

import treadle
from support import assert_close, exact_linear, runs
from treadle._torch import internals


def test_no_private_name_has_moved():
    assert internals.missing == []
    assert "weight" in torch.nn.Linear(1, 1)._parameters
    layer = torch.nn.LSTM(1, 2, 2, bidirectional=True, proj_size=1)
    assert layer._flat_weights_names == list(layer._parameters)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_results_are_ordinary_tensors(mode):
    stock, x = torch.nn.Linear(8, 5), torch.randn(3, 8)
    with mode():
        expected = stock(x)
        actual = treadle.optimize(stock, freeze=True)(x)
        assert actual.is_inference() == expected.is_inference()
        assert_close(actual.resize_(100, 5)[:3], expected)


def test_a_missing_name_gets_its_stand_in(monkeypatch):
    monkeypatch.setattr(internals, "missing", [])
    assert internals._find("_C.gone.for_good", len) is len
    assert internals.missing == ["_C.gone.for_good"]


@pytest.mark.parametrize(
    ("name", "value", "calls"),
    [
        ("frozen.has_version", False, {"linear": 1}),
        ("internals._has_forward_level", False, {}),
        ("internals._in_functorch", internals._assume_so, {}),
        ("routing.in_dispatch_mode", internals._assume_so, {"packed_linear": 1}),
    ],
)
def test_stand_ins_are_right(name, value, calls, monkeypatch):
    monkeypatch.setattr(f"treadle._torch.{name}", value)
    layer, x = treadle.optimize(torch.nn.Linear(8, 5), freeze=True), torch.randn(3, 8)
    with runs(**calls):
        assert_close(layer(x), exact_linear(layer, x))


def test_pytorch_tells_whether_the_cpu_has_amx():
    capabilities = torch.cpu.get_capabilities()
    assert ("amx_bf16" in capabilities) == (capabilities["architecture"] == "x86_64")
