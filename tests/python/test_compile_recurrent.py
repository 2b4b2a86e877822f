"""Stock recurrent layers compile to one op, for Treadle's backend and no other."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_sequence

import treadle
from recurrent import assert_same
from support import runs
from treadle._compile import backend
from treadle._compile.observe import observe


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.fixture
def graphs():
    """Compiles for Treadle, and lists the operators of each graph that Dynamo made."""
    seen = []

    def spy(gm, *arguments, **keywords):
        seen.append([node.target for node in gm.graph.nodes if hasattr(node.target, "namespace")])
        return backend.backend(gm, *arguments, **keywords)

    spy.__module__ = backend.__name__
    return seen, lambda model, **keywords: torch.compile(model, backend=spy, **keywords)


def exact(model):
    return copy.deepcopy(model).double()


class Tagger(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, state=None):
        self.layer.flatten_parameters()
        return self.layer(x, state)[0].tanh()


class Caller(Tagger):
    def forward(self, x):
        return self.layer(x)


class Halved(nn.GRU):
    def forward(self, x):
        return super().forward(x)[0] / 2


def hooked():
    layer = nn.RNN(6, 9, nonlinearity="relu")
    layer.register_forward_hook(lambda _, inputs, results: results[0] + 1)
    return layer


MODELS = {
    "bare": lambda: nn.LSTM(6, 9, 2, proj_size=4, bidirectional=True, batch_first=True),
    "inside": lambda: Tagger(nn.GRU(6, 9, bias=False)),
    "subclass": lambda: Halved(6, 9),
    "hooked": hooked,
}


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("name", MODELS)
def test_one_op_trains_at_any_length(name, graphs):
    (seen, compile), model = graphs, MODELS[name]()
    call = compile(model, dynamic=True, fullgraph=True)
    with runs(rnn=3, rnn_backward=3):
        assert_same(call, exact(model), torch.randn(3, 4, 6))
        with torch.compiler.set_stance("fail_on_recompile"):
            assert_same(call, exact(model), torch.randn(5, 7, 6))
            assert_same(call, exact(model), torch.randn(30, 2, 6))
    assert seen[-1] == [torch.ops.treadle.rnn.default]


@pytest.mark.parametrize("freeze", [False, True])
@torch.no_grad()
def test_inference_with_given_states_is_one_step_of_a_program(freeze, graphs):
    (seen, compile), model = graphs, Tagger(nn.LSTM(6, 9))
    call = compile(model, fullgraph=True, options={"freeze": freeze})
    state = torch.randn(1, 3, 9), torch.randn(1, 3, 9)
    with observe() as observed:
        for steps in 4, 5, 17, 40:
            assert_same(call, exact(model), torch.randn(steps, 3, 6), state)
    assert len(seen) == 2  # The second length makes it symbolic.
    assert (len(observed.runs), observed.left) == (4, [])
    assert observed.packed_bytes > 0 or not freeze
    assert type(model.layer) is nn.LSTM


@pytest.mark.filterwarnings("ignore:Dynamo does not know how to trace")
@pytest.mark.slow
def test_a_packed_sequence():
    model, state = nn.GRU(6, 9), torch.randn(1, 3, 9)
    stock = exact(model)
    packed = pack_sequence([torch.randn(steps, 6) for steps in (2, 5, 3)], enforce_sorted=False)
    with runs(rnn=2, rnn_backward=2):
        assert_same(torch.compile(model, backend=backend.backend), stock, packed, state)
        assert_same(treadle.optimize(model, compile=True), stock, packed)


def test_what_treadle_declines_runs_in_the_stock_layer():
    model, x = Tagger(nn.GRU(6, 9)).double(), torch.randn(4, 3, 6).double()
    call = torch.compile(model, backend=backend.backend)
    with runs():
        assert torch.equal(call(x), model(x))
    with pytest.raises(RuntimeError, match=r"Expected hidden size \(1, 3, 9\)"):
        torch.compile(nn.GRU(6, 9), backend=backend.backend)(x.float(), torch.randn(1, 2, 9))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:The tensor attributes")
def test_other_compilers_see_the_stock_layer():
    model, x = Caller(nn.GRU(6, 9)), torch.randn(4, 3, 6)
    with runs():
        with pytest.raises(torch._dynamo.exc.Unsupported, match="RNN, GRU, or LSTM"):
            torch.compile(model, backend="eager", fullgraph=True)(x)
        for captured in torch.jit.script(model), torch.export.export(model, (x,)).module():
            assert torch.equal(captured(x)[0], model(x)[0])
