"""What makes the first call short, and what it tells the user."""

import gc
import logging
import sys

import pytest
import torch
from torch import nn

from compiling import check, compiled, twins
from support import mlp
from treadle._compile import backend, internals, notice
from treadle._compile.lowering import direct
from treadle._compile.observe import graphs_made


@pytest.fixture
def traces(monkeypatch):
    """The calls that are traced without AOTAutograd, which must not run."""
    calls, trace = [], direct._trace
    monkeypatch.setattr(direct, "_trace", lambda *a: calls.append(a[0].name) or trace(*a))
    monkeypatch.setattr(backend, "_aot_autograd", None)
    return calls


def test_repeated_layers_are_traced_once(traces):
    layers = [layer for _ in range(5) for layer in (nn.Linear(8, 8), nn.GELU())]
    seen = check(*twins(nn.Sequential(*layers)), torch.randn(2, 3, 8))
    assert len(traces) == 2
    assert [step.label for step in seen.runs[0].steps] == ["0", "2", "4", "6", "8"]


def test_calls_that_look_alike_stay_apart(traces):
    def function(x, y):
        a, b = x.sin(), y.sin()  # They share an example.
        rows, columns = x.shape
        return (
            *(a - a, a - b, b - a, torch.cat([a, b, a]), torch.cat([a, b, b])),
            *(a[:, : rows // 2], a[:, : columns // 2], a * rows, a * (rows / 2)),
            *(a.contiguous() + 1, a.T.contiguous() + 1, a.long() + 1, a.long() + 1.0),
            *(a + torch.tensor(2.0), a + torch.tensor(3.0), *a.max(1), *b.max(1)),
        )

    fast = compiled(function, dynamic=True)
    for shape in (70, 90), (81, 64):
        x, y = torch.randn(shape), torch.randn(shape)
        for actual, expected in zip(fast(x, y), function(x, y), strict=True):
            torch.testing.assert_close(actual, expected, check_stride=True)
    assert traces


def test_without_recording_aot_autograd_traces(monkeypatch):
    monkeypatch.setattr(direct, "can_record", False)
    monkeypatch.setattr(direct, "_Lowering", None)
    check(*twins(mlp()), torch.randn(3, 24))


@pytest.mark.parametrize("is_enabled", [False, True])
def test_the_collector_is_left_as_it_was(is_enabled):
    ours, _ = twins(mlp())
    (gc.enable if is_enabled else gc.disable)()
    try:
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            ours(torch.randn(3, 5))
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("patience", "is_terminal", "lines"), [(0, True, 1), (0, False, 0), (1000, True, 0)]
)
def test_a_long_compile_says_so_on_a_terminal(monkeypatch, capsys, patience, is_terminal, lines):
    monkeypatch.setattr(notice, "_PATIENCE_SECONDS", patience)
    monkeypatch.setattr(notice, "_PAUSE_SECONDS", 0)
    monkeypatch.setattr(notice, "_CHECK_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    twins(mlp())[0](torch.randn(3, 24))
    torch.compile(lambda x: x + 1, backend="eager")(torch.ones(2))
    said = capsys.readouterr().err.splitlines()
    assert said == ["treadle: compiling Sequential; later calls reuse it"] * lines


def test_each_graph_has_a_reason_and_the_log_has_treadles(caplog):
    (ours, _), x = twins(nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.5))), torch.randn(4, 4)
    internals.recompiles_log.addHandler(caplog.handler)
    torch._logging.set_logs(recompiles=True)
    try:
        with graphs_made() as made:
            ours(x)
            ours(x[:1])
            ours(ours[0].weight)
            ours[1].train()
            ours(x)
    finally:
        torch._logging.set_logs()
        internals.recompiles_log.removeHandler(caplog.handler)
    first, guard, *own = (reason for _, reason in made)
    assert first == "the first call"
    assert guard.startswith("a guard failed: ")
    assert "args[0]" in guard
    assert own == ["an argument is one of its own tensors", "self.1.training has changed"]
    logged = [record.getMessage() for record in caplog.records if record.levelno == logging.DEBUG]
    assert {f"Treadle: Sequential is compiled again: {reason}" for reason in own} <= set(logged)
