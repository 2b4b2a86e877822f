"""The private PyTorch names are still there, and Treadle stays right without them."""

import pytest
import torch

import treadle
from support import assert_close, exact_linear, run_python, runs
from treadle._bridge import internals


def test_no_private_name_has_moved():
    assert internals.missing == []


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_results_are_ordinary_tensors(mode):
    stock, x = torch.nn.Linear(8, 5), torch.randn(3, 8)
    with mode():
        expected = stock(x)
        actual = treadle.optimize(stock, freeze=True)(x)
        assert actual.is_inference() == expected.is_inference()
        assert_close(actual.resize_(100, 5)[:3], expected)


def test_a_name_that_is_missing_or_acts_otherwise_gets_its_stand_in(monkeypatch):
    monkeypatch.setattr(internals, "missing", [])
    assert internals._find("_C.gone.for_good", bool, len) is len
    assert internals._find("is_grad_enabled", lambda found: not found(), len) is len
    assert internals._find("is_grad_enabled", lambda found: found(), len) is torch.is_grad_enabled
    assert internals.missing == ["_C.gone.for_good", "is_grad_enabled"]


def test_probes_notice_names_that_act_otherwise_in_any_mode():
    run_python("""
        import torch, treadle
        torch._C._is_any_autocast_enabled = torch._C._is_tracing = lambda: False
        torch._C._dynamo.guards._empty_strided_cpu = lambda sizes, strides, dtype: torch.ones(sizes)
        torch.UntypedStorage._swap_data_ptr_ = lambda *_: None
        torch.Tensor.numpy = lambda tensor: tensor.clone()  # It would leave a mark in place.
        with torch.inference_mode(), torch.device("meta"), torch.autograd.forward_ad.dual_level():
            from treadle._bridge import internals
        assert internals.missing == [
            "_C._is_any_autocast_enabled",
            "_C._is_tracing",
            "_C._dynamo.guards._empty_strided_cpu",
            "UntypedStorage._swap_data_ptr_",
            "_lazy_clone",
        ], internals.missing
    """)


def test_layers_are_right_on_the_stand_ins_alone():
    """But for the two tests of a transform, whose stand-ins leave every call to PyTorch."""
    run_python("""
        import copy, importlib.util, sys, torch, treadle
        from torch import nn

        # The package is imported whole, so the probes are put in its place first.
        spec = importlib.util.find_spec("treadle._bridge")
        sys.modules[spec.name] = package = importlib.util.module_from_spec(spec)
        from treadle._bridge import probes
        probes.passes = lambda probe: False
        from treadle._bridge import internals
        internals._in_functorch, internals._has_forward_level = lambda: False, True
        spec.loader.exec_module(package)
        internals.has_amx = False

        layers = [
            nn.Linear(8, 5),
            nn.Conv1d(4, 5, 4, padding="same", padding_mode="reflect"),
            nn.Conv1d(4, 5, 3, padding=2, padding_mode="circular"),
            nn.GRU(8, 5, bidirectional=True),
        ]
        first = lambda result: result[0] if isinstance(result, tuple) else result
        for stock in layers:
            ours = treadle.optimize(copy.deepcopy(stock), freeze=True)
            for _ in range(2):
                x = torch.randn(3, 4, 8, requires_grad=True)
                outputs = [first(layer(x)) for layer in (ours, stock)]
                torch.testing.assert_close(*outputs)
                torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in outputs))
                for layer in ours, stock:
                    next(layer.parameters()).data[1] += 1
        counts = treadle._native.call_counts()
        assert [counts[name] for name in ("linear", "conv", "rnn")] == [2, 4, 2], counts
        assert not any("pack" in name for name in counts), counts
    """)


@pytest.mark.parametrize(
    ("name", "value"), [("_has_forward_level", False), ("_in_functorch", internals._assume_so)]
)
def test_without_a_test_of_transforms_every_call_is_pytorchs(name, value, monkeypatch):
    monkeypatch.setattr(internals, name, value)
    layer, x = treadle.optimize(torch.nn.Linear(8, 5), freeze=True), torch.randn(3, 8)
    with runs():
        assert_close(layer(x), exact_linear(layer, x))


def test_a_program_is_right_where_no_weight_can_be_watched(monkeypatch):
    monkeypatch.setattr(internals, "can_watch", False)
    layer = treadle.optimize(torch.nn.Linear(8, 5), freeze=True, compile=True)
    with runs(program=2):
        for x in torch.randn(2, 3, 8):
            assert_close(layer(x), exact_linear(layer, x))
            layer.weight.data[1] += 1


def test_the_stand_in_notices_a_symbolic_trace():
    seen = [internals._modules_are_patched()]
    torch.fx.symbolic_trace(lambda x: seen.append(internals._modules_are_patched()))
    assert seen == [False, True]


def test_pytorch_tells_whether_the_cpu_has_amx():
    capabilities = torch.cpu.get_capabilities()
    assert ("amx_bf16" in capabilities) == (capabilities["architecture"] == "x86_64")
