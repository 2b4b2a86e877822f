"""A failure inside the compiler leaves the graph to PyTorch, and `report` says why."""

import copy

import pytest
import torch
from torch.nn import functional

import treadle
from compiling import check, compiled
from support import assert_close, mlp, runs
from treadle._compile import fallback, training


def fail(*_):
    raise KeyError("a planted bug")


@pytest.mark.parametrize(
    "place", ["translation.Translations._translate", "partition.Partition.program"]
)
def test_a_failure_leaves_the_graph_to_pytorch(place, monkeypatch):
    monkeypatch.setattr(f"treadle._compile.{place}", fail)
    model, x = mlp().requires_grad_(False), torch.randn(3, 24)
    with pytest.raises(Exception, match="a planted bug"):
        compiled(model)(x)

    monkeypatch.setattr(fallback, "raises_failures", False)
    with runs():
        assert_close(compiled(model)(x), model(x))
    report = treadle.report(model, x, freeze=True)
    assert report.error == 0
    assert {row.reason for row in report.left} == {
        "compiling it failed with KeyError: 'a planted bug'"
    }


def test_the_fallback_runs_the_nodes_that_were_changed_for_tracing(monkeypatch):
    def changed(x):
        pooled = functional.max_pool1d(x.mT, 2)
        return functional.interpolate(pooled, scale_factor=2.0).mT.masked_fill_(x > 0, 1)

    monkeypatch.setattr(fallback, "raises_failures", False)
    monkeypatch.setattr("treadle._compile.translation.Translations._translate", fail)
    x = torch.randn(2, 6, 4)
    assert check(compiled(changed), changed, x, programs=0).left[0].op == "graph"


def test_a_failure_in_the_backward_graph(monkeypatch):
    monkeypatch.setattr(fallback, "raises_failures", False)
    model, x = mlp(), torch.randn(3, 24)
    stock = copy.deepcopy(model)
    with runs(program=1):
        loss = compiled(model)(x).sum()
        monkeypatch.setattr(training, "compile_backward", fail)
        loss.backward()
    stock(x).sum().backward()
    assert_close(model[0].weight.grad, stock[0].weight.grad)
