"""The recurrent ops, and the compilers and tracers that see them."""

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_sequence
from torch.utils.checkpoint import checkpoint

import treadle
import treadle.nn
from recurrent import assert_all_close, assert_same, results_and_gradients, twins
from support import BF16_ERROR, run_python, runs
from treadle._bridge import internals
from treadle._bridge.rnn_form import Form

ops = torch.ops.treadle
F32 = torch.float32
GRU = Form(None, None, 0.0, "gru", 4, False, False, F32, F32, None)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def op_arguments(module, inputs, **form):
    return *inputs, list(module.parameters()), F32, False, True, *GRU._replace(**form)


OPCHECK_CASES = {
    "lstm": lambda: op_arguments(
        nn.LSTM(3, 5, 2, bidirectional=True, proj_size=2),
        (leaf(4, 3, 3), leaf(4, 3, 2), leaf(4, 3, 5)),
        kind="lstm",
        group_size=5,
        bidirectional=True,
        seed=torch.tensor(7),
        dropout=0.5,
    ),
    "packed": lambda: op_arguments(
        nn.GRU(3, 5), (leaf(6, 3), leaf(1, 3, 5), None), batch_sizes=torch.tensor([3, 2, 1])
    ),
    "cell": lambda: op_arguments(nn.GRUCell(3, 5), (leaf(2, 3), None, None), one_step=True),
}


@pytest.mark.parametrize("case", OPCHECK_CASES)
def test_opcheck(case):
    assert set(torch.library.opcheck(ops.rnn.default, OPCHECK_CASES[case]()).values()) == {
        "SUCCESS"
    }


def test_opcheck_of_backward():
    weights = list(nn.GRU(3, 5).requires_grad_(False).parameters())
    inputs = torch.randn(4, 2, 3), None, None, weights, F32
    output, _, workspace = ops.rnn(*inputs, False, True, *GRU)
    wanted = [True, False, False, True, True, False, True]
    arguments = output, None, None, *inputs, workspace, wanted, *GRU
    assert set(torch.library.opcheck(ops.rnn_backward.default, arguments).values()) == {"SUCCESS"}


def compiled(module, **options):
    return torch.compile(module, backend="aot_eager", fullgraph=True, **options)


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("stock", [nn.LSTM, nn.GRU])
def test_one_graph_serves_any_length(stock, freeze):
    module = stock(6, 9, 2, batch_first=True, bidirectional=True).requires_grad_(not freeze)
    ours, exact = twins(module, freeze=freeze)
    call = compiled(ours, dynamic=True)
    assert_same(call, exact, torch.randn(3, 4, 6))
    calls = {"packed_rnn": 2} if freeze else {"rnn": 2, "rnn_backward": 2}
    with torch.compiler.set_stance("fail_on_recompile"), runs(**calls):
        assert_same(call, exact, torch.randn(5, 7, 6))
        assert_same(call, exact, torch.randn(2, 30, 6))


@pytest.mark.parametrize("state", [None, torch.ones(1, 3, 9)], ids=["zeros", "given"])
def test_compiled_packed_sequence(state):
    ours, exact = twins(nn.GRU(6, 9))
    packed = pack_sequence([torch.randn(steps, 6) for steps in (2, 5, 3)], enforce_sorted=False)
    with runs(rnn=1, rnn_backward=1):
        assert_same(compiled(ours), exact, packed, state)


def test_compiled_cell_under_autocast():
    (ours, exact), state = twins(nn.LSTMCell(6, 9)), (leaf(3, 9), leaf(3, 9))
    with runs(rnn=1, rnn_backward=1), torch.autocast("cpu"):
        assert_same(compiled(ours), exact, leaf(3, 6), state, limit=BF16_ERROR)


class Checkpointed(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return checkpoint(self.inner, x, use_reentrant=False)


@pytest.mark.parametrize("wrap", [nn.Sequential, Checkpointed])
def test_compiled_dropout_is_the_eager_one(wrap):
    ours, x = treadle.nn.GRU(6, 8, 2, dropout=0.5), leaf(4, 3, 6)
    call = compiled(wrap(ours))
    for seed in 1, 2:
        torch.manual_seed(seed)
        expected = results_and_gradients(ours, x)
        torch.manual_seed(seed)
        with runs(rnn=2 if wrap is Checkpointed else 1, rnn_backward=1):
            assert_all_close(results_and_gradients(call, x), expected, 0)


def test_a_compiled_layer_refuses_a_wrong_state():
    call = torch.compile(treadle.nn.GRU(6, 9), backend="eager")
    with pytest.raises(RuntimeError, match=r"Expected hidden size \(1, 3, 9\)"):
        call(torch.randn(4, 3, 6), torch.randn(1, 2, 9))


def test_the_op_is_right_when_the_extension_declines(monkeypatch):
    monkeypatch.setattr(internals, "has_amx", True)
    ours, exact = twins(nn.LSTM(6, 9, 2), fast_math=True)
    with runs():
        assert_same(compiled(ours), exact, leaf(4, 3, 6))


@pytest.mark.parametrize("strict", [False, True])
def test_export_keeps_one_op_that_still_trains(strict):
    ours, exact = twins(nn.LSTM(6, 9, 2))
    axes = {0: torch.export.Dim("steps"), 1: torch.export.Dim("batch")}
    program = torch.export.export(
        ours, (torch.randn(4, 3, 6),), dynamic_shapes=(axes,), strict=strict
    )
    targets = [node.target for node in program.graph.nodes]
    assert [target for target in targets if hasattr(target, "namespace")] == [ops.rnn.default]
    with runs(rnn=2, rnn_backward=1):
        assert_same(program.module(), exact, torch.randn(11, 2, 6))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("capture", "calls"),
    [
        (torch.jit.trace, {"rnn": 1}),
        (lambda model, x: torch.jit.script(model), {}),
        (lambda model, x: torch.fx.symbolic_trace(model), {"rnn": 1}),
    ],
    ids=["jit.trace", "jit.script", "fx"],
)
@pytest.mark.parametrize("stock", [nn.LSTM, nn.GRUCell])
def test_captured_models_are_right_on_other_inputs(stock, capture, calls):
    ours, exact = twins(Caller(stock(6, 9)))
    captured = capture(ours, torch.randn(3, 6))
    with runs(**calls), torch.no_grad():
        assert_same(captured, exact, torch.randn(7, 6))


class Caller(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)


@pytest.mark.slow
def test_dynamo_stays_unloaded_until_it_is_used():
    run_python("""
        import sys, torch, treadle
        ours, x = treadle.optimize(torch.nn.GRU(4, 4)), torch.randn(3, 4)
        ours(x)[0].sum().backward()
        assert "torch._dynamo" not in sys.modules
        torch.compile(ours, backend="eager", fullgraph=True)(x)
        assert not torch._dynamo.config.allow_rnn
    """)
