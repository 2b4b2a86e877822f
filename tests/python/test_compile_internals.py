"""The compiler stays right on a release of PyTorch where its private names fail their probes."""

import pytest
import torch
from torch import nn

from compiling import check, compiled, twins
from support import assert_close, mlp, run_python, runs
from treadle._compile import graphs, internals, patches
from treadle._compile.observe import observe


def test_no_private_name_has_moved():
    assert internals.aot_autograd() is not None
    assert internals.missing == []


def test_this_release_is_one_whose_guards_are_taken_over():
    assert internals.can_take_guards_over


def test_a_name_that_acts_otherwise_gets_its_stand_in(monkeypatch):
    monkeypatch.setattr(internals, "missing", [])
    assert internals.find("_dynamo:gone", len) is len
    assert internals.find("_dynamo:reset", len, lambda _: False) is len
    assert internals._setter("_dynamo.config", no_such_setting=1)()() is None
    assert len(internals.missing) == 3


def test_an_untested_release_gets_dynamos_guards():
    run_python("""
        import torch, torch._dynamo, treadle
        torch.__version__ = type(torch.__version__)("2.99.0")
        from treadle._compile import graphs, internals
        del graphs.Structure, internals._cache_entries

        model, x = torch.nn.Sequential(torch.nn.Linear(4, 4)), torch.randn(3, 4)
        before = treadle.optimize(model, freeze=True, compile=True)(x)
        model[0].register_forward_hook(lambda _, x, y: y + 1)
        torch.testing.assert_close(model(x), before + 1)
        assert treadle._native.call_counts()["program"] == 2
    """)


def test_graphs_that_cannot_be_translated_run_layer_by_layer(monkeypatch):
    monkeypatch.setattr(internals, "can_translate", False)
    (ours, stock), x = twins(mlp()), torch.randn(3, 24)
    with runs(linear=2), observe() as seen:
        assert_close(ours(x), stock(x))
    assert "this release of PyTorch" in seen.left[0].reason


def test_a_graph_whose_strides_cannot_be_corrected_runs_in_pytorch(monkeypatch):
    monkeypatch.setattr(patches, "can_correct_fakes", False)
    norm, x = nn.BatchNorm1d(32).eval(), torch.randn(2, 130, 32).transpose(1, 2)
    seen = check(compiled(norm), norm, x, programs=0)
    assert "other strides" in seen.left[0].reason


def test_sizes_from_floats_that_cannot_be_pinned_are_pythons(monkeypatch):
    def resized(x):
        return x.new_ones(int(x.shape[1] / x.shape[0] * 100), 29) @ x.T

    monkeypatch.setattr(patches, "can_pin_floats", False)
    fast, x = compiled(resized, dynamic=True), torch.randn(50, 29)
    assert_close(fast(x), resized(x))


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_an_encoder_whose_forward_cannot_be_substituted_runs_in_pytorch(monkeypatch):
    monkeypatch.setattr(internals, "can_take_guards_over", False)
    monkeypatch.setattr(graphs, "keep_padding_zero", lambda: False)
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    ours, stock = twins(nn.TransformerEncoder(layer, 1))
    x, padding = torch.randn(2, 5, 16), torch.arange(5) >= torch.tensor([[5], [3]])
    check(ours, stock, x, src_key_padding_mask=padding, programs=0)
