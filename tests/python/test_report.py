"""What `report` tells, and that it changes nothing."""

import dataclasses
import math
import threading

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import prune

import treadle
from support import mlp, runs
from treadle._report import torch_model
from treadle._report.data import Report, Step
from treadle._report.error import relative_error


@pytest.fixture(autouse=True)
def _few_rounds(monkeypatch):
    monkeypatch.setattr(torch_model, "_TIMING_SECONDS", 0)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleDict({"[bold]in[/x]": nn.Linear(24, 40), "out": nn.Linear(40, 8)})
        self.norm = nn.BatchNorm1d(8)
        self.lock = threading.Lock()

    def forward(self, x):
        x = self.layers["[bold]in[/x]"](x).cumprod(1).tanh()
        torch._dynamo.graph_break()
        return self.norm(self.layers["out"](x))

    def encode(self, rows, fail=False):
        result = self.forward(torch.tensor(rows) + torch.rand(24))
        if fail:
            raise KeyError("no such language")
        return {"vectors": result.numpy(), "count": len(rows)}


ROWS = [[0.5] * 24, [-1.0] * 24]


def test_a_method_with_a_gap_and_a_break():
    report = treadle.report(Encoder().encode, (ROWS,), freeze=True)
    assert 0 <= report.error < 1e-5
    assert report.speedup == report.pytorch_seconds / report.treadle_seconds > 0
    assert report.packed_bytes >= 4 * (24 * 40 + 40 * 8)
    assert sum("linear" in step.operation for step in report.steps) == 2
    assert all(step.kernel and step.seconds > 0 for step in report.steps)
    left = {each.operation: each for each in report.left}
    assert left["aten.cumprod.default"].reason
    assert left["graph break"].module.startswith("test_report.py:")
    assert "graph_break()" in left["graph break"].reason
    assert [graph.reason for graph in report.graphs] == [
        "the first call",
        "it follows a graph break",
    ]
    assert "2 graphs" in str(report)
    assert str(report) == repr(report)
    assert all(text in str(report) for text in ("Speed-up", "aten.cumprod", "graph break"))
    with pytest.raises(dataclasses.FrozenInstanceError):
        report.error = 0


@pytest.mark.parametrize("seconds", [1e-9, 1.0])
def test_the_parts_add_up(monkeypatch, seconds):
    monkeypatch.setattr(torch_model, "_median_seconds", lambda *_: [1.0, seconds])
    report = treadle.report(Encoder().encode, (ROWS,), freeze=True, compile=False)
    parts = [row.seconds for row in (*report.steps, *report.left)]
    assert min(parts) > 0
    assert sum(parts) + report.other_seconds == pytest.approx(seconds, rel=1e-9, abs=0)


def test_repeated_layers_are_one_row_and_the_costliest_comes_first():
    steps = [
        Step("head2", "linear", "dots", 1, 0.003),
        *(Step(f"blocks.{number}.mlp.0", "linear", "tiles", 2, 0.002) for number in range(12)),
        Step("blocks.3.mlp.0", "norm", "rows", 1, 0.004),
    ]
    report = Report({"freeze": True}, 1.0, 0.04, 1.0, 0.0, 0, tuple(steps), ())
    rows = [line.split() for line in str(report).splitlines() if "linear" in line or "norm" in line]
    assert rows == [
        ["blocks.*.mlp.0", "linear", "tiles", "24", "24.000", "ms"],
        ["blocks.3.mlp.0", "norm", "rows", "1", "4.000", "ms"],
        ["head2", "linear", "dots", "1", "3.000", "ms"],
    ]
    assert str(report).endswith("9.000 ms")


def test_layers_without_the_compiler():
    report = treadle.report(Encoder().encode, (ROWS,), freeze=True, compile=False)
    assert [(step.module, step.kernel, step.calls) for step in report.steps] == [
        ("layers.[bold]in[/x]", "packed_linear", 1),
        ("layers.out", "packed_linear", 1),
    ]
    assert [(each.module, each.operation) for each in report.left] == [("norm", "BatchNorm1d")]
    assert report.packed_bytes >= 4 * (24 * 40 + 40 * 8)
    assert "layers.[bold]in[/x]" in str(report)


@pytest.mark.filterwarnings("error")
def test_a_model_that_gains_nothing_is_told_why():
    report = treadle.report(mlp().double(), torch.randn(3, 24).double(), compile=False)
    assert (report.steps, report.error, report.packed_bytes) == ((), 0, 0)
    assert "convert them to float32" in str(report)


def state_of(model):
    return (
        [(type(module), dict(vars(module))) for module in model.modules()],
        [(tensor.requires_grad, tensor.grad) for tensor in model.parameters()],
        [tensor.tolist() for tensor in model.state_dict().values()],
        torch.get_rng_state().tolist(),
    )


@pytest.mark.parametrize("earlier", [None, {"fast_math": False}, {"compile": True}])
@pytest.mark.parametrize("fail", [False, True])
def test_the_model_is_left_as_it_was(earlier, fail):
    model = Encoder()
    prune.l1_unstructured(model.layers["out"], "weight", 0.5)
    if earlier:
        treadle.optimize(model, **earlier)
    before = state_of(model)
    if fail:
        with pytest.raises(KeyError, match="no such language"):
            treadle.report(model.encode, (ROWS,), {"fail": True}, freeze=True, compile=False)
    else:
        assert len(treadle.report(model.encode, (ROWS,), freeze=True, compile=False).steps) == 2
    assert state_of(model) == before


def test_packed_weights_and_arguments_are_left_as_they_were():
    model = treadle.optimize(nn.Sequential(nn.ReLU(inplace=True), mlp()), freeze=True)
    x = -torch.ones(3, 24)
    treadle.report(model, (x,), compile=False)
    assert x.max() == -1
    with runs(packed_linear=2):
        model(x)


@dataclasses.dataclass
class Result:
    value: object


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ({"a": [torch.tensor([1.0, 3]), 5]}, {"a": [torch.tensor([1.0, 4]), 5]}, 0.25),
        (Result(np.array([math.nan, 1])), Result(np.array([math.nan, 2])), 0.5),
        (torch.tensor([math.nan]).bfloat16(), torch.ones(1), math.inf),
        (torch.ones(2), torch.ones(3), math.inf),
        (["yes"], ["no"], math.inf),
        ((1,), (1, 2), math.inf),
        (None, None, None),
    ],
)
def test_error(actual, expected, error):
    assert relative_error(actual, expected) == error


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((torch.relu,), {}, "fn is builtin"),
        ((mlp(), "text"), {}, "args is str"),
        ((mlp(), (), [1]), {}, "kwargs is list"),
        ((mlp(),), {"frozen": True}, "frozen"),
        ((mlp(),), {"winograd": 1}, "winograd is 1"),
    ],
)
def test_bad_arguments(arguments, keywords, message):
    with pytest.raises(TypeError, match=message):
        treadle.report(*arguments, **keywords)
