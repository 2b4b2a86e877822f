"""What `optimize(compile=True)` keeps from one call to the next never shows in an answer."""

import copy
import mmap
import types
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import nn

import treadle
from compiling import twins
from support import assert_close, counting, mlp, runs
from treadle._compile import backend, internals

BF16_ERROR = 3e-2


def test_dynamo_passes_only_the_arguments(monkeypatch):
    inputs, bind = [], backend.bind_tensors

    def spy(gm, run, *rest):
        call = bind(gm, run, *rest)
        given = [node.meta["example_value"] for node in gm.graph.find_nodes(op="placeholder")]
        inputs.append((run.__name__, sum(map(torch.is_tensor, given))))
        return call

    monkeypatch.setattr(backend, "bind_tensors", spy)
    twins(mlp())[0](torch.ones(2, 24))
    assert inputs == [("run", 1)]  # The graph's own runner, with no wrapper.


def test_new_weights_need_no_new_graph_and_free_the_old():
    (ours, _), stock, x = twins(mlp()), mlp(), torch.randn(3, 24)
    for _ in range(3):
        ours(x)
    old = weakref.ref(ours[0].weight.untyped_storage())
    ours.load_state_dict(copy.deepcopy(stock.state_dict()), assign=True)
    assert old() is None
    with torch.compiler.set_stance("fail_on_recompile"), runs(program=1, pack_program=2):
        assert_close(ours(x), stock(x))


@pytest.mark.filterwarnings("ignore:.*needs gradients")
def test_types_autocast_and_gradients_take_turns():
    (ours, stock), x = twins(mlp()), torch.randn(3, 24)
    for dtype in torch.float32, torch.float64, torch.float32:
        assert_close(ours.to(dtype)(x.to(dtype)), stock.to(dtype)(x.to(dtype)))
    with torch.autocast("cpu"):
        actual, expected = ours(x), stock(x)
    assert actual.dtype is torch.bfloat16
    assert_close(actual.float(), expected.float(), BF16_ERROR)
    assert not ours(x).requires_grad
    ours[0].bias.requires_grad_()
    assert ours(x).requires_grad


class Causal(nn.Linear):
    def forward(self, x):
        positions = torch.arange(len(x))
        mask = positions[:, None] >= positions
        return mask.float() @ super().forward(x), (positions + 1)[1:]


def test_a_caller_may_write_to_what_follows_from_sizes():
    ours, stock = twins(Causal(4, 4))
    for rows in 100, 100, 101, 100:
        x = torch.randn(rows, 4)
        for actual, expected in zip(ours(x), stock(x), strict=True):
            assert_close(actual.float(), expected.float(), 1e-4)
            actual.zero_()


class Masked(nn.Embedding):
    def __init__(self):
        super().__init__(9, 4)
        self.register_buffer("order", torch.arange(8))

    def forward(self, mask, words):
        order = self.order[1:]
        vectors = super().forward(order) * order.cumsum(0)[:, None].float()
        vectors = vectors.sum(0) + super().forward(words.view(-1))[0]
        return vectors * mask.cumsum(0)[:, None].float()


def test_writes_to_integer_arguments_and_buffers_are_seen():
    (ours, stock), mask = twins(Masked()), torch.tensor([1, 1, 0])
    words = torch.randint(9, (4, 5))
    assert_close(ours(mask, words), stock(mask, words), 1e-4)
    mask.numpy()[2] = 1
    for model in ours, stock:
        model.order.data[3] = 8
    assert_close(ours(mask, words), stock(mask, words), 1e-4)


class Halves(nn.Sequential):
    def forward(self, x):
        x = self[0](x)
        if len(x) > 4:
            torch._dynamo.graph_break()
        return self[1](x)


def test_a_whole_graph_goes_around_dynamo(monkeypatch):
    entered, wrap = [], internals.with_model_settings
    monkeypatch.setattr(
        internals, "with_model_settings", lambda f: wrap(lambda *a: entered.append(1) or f(*a))
    )
    ours, stock = twins(Halves(nn.Linear(4, 4), nn.Linear(4, 4)))

    def enters(rows, **calls):
        entered.clear()
        x = torch.randn(rows, 4)
        with runs(**calls):
            assert_close(ours(x), stock(x))
        return bool(entered)

    assert enters(2, program=1, pack_program=2)
    assert not enters(3, program=1)
    with torch.compiler.set_stance("force_eager"):
        assert enters(3)
    assert enters(5, program=2)
    assert enters(5, program=2)
    assert not enters(3, program=1)
    torch.compiler.reset()
    assert enters(3, program=1)


class Knowing(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.register_buffer("table", torch.randn(4, 4))

    def forward(self, x):
        return super().forward(x) + (x is self.weight) + 2 * (x is self.table)


@pytest.mark.parametrize("name", ["weight", "table"])
def test_an_argument_that_is_one_of_the_models_tensors(name):
    ours, stock = twins(Knowing())
    stock.requires_grad_(False)
    other = copy.deepcopy(getattr(ours, name))
    for _ in range(2):
        assert_close(ours(other), stock(other))
        assert_close(ours(getattr(ours, name)), stock(getattr(stock, name)))


class KnowingInside(Knowing):
    def forward(self, given):
        return super().forward(given["tensors"][0].value)


def test_one_of_the_models_tensors_inside_an_argument():
    ours, stock = twins(KnowingInside())
    other = copy.deepcopy(ours.weight)
    stock.requires_grad_(False)
    for pair in (other, other), (ours.weight, stock.weight), (other, other):
        given = [{"tensors": [types.SimpleNamespace(value=tensor)]} for tensor in pair]
        with counting() as calls:
            assert_close(ours(given[0]), stock(given[1]))
        assert calls["program"] == 1


def test_restore_frees_the_arena():
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    model, _ = twins(nn.Sequential(nn.Linear(1, 1024), nn.Softmax(-1), nn.Linear(1024, 1)))
    model(torch.ones(12_000, 1))
    before = resident_bytes()
    treadle.restore(model)
    assert before - resident_bytes() > 40 << 20


class Counter(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        return super().forward(x) + self.calls.add_(1)


def test_a_graph_that_writes_to_a_buffer():
    (ours, stock), x = twins(Counter()), torch.randn(3, 4)
    for _ in range(3):
        assert_close(ours(x), stock(x))
    assert ours.calls == 3


def test_an_argument_may_be_the_buffer_that_the_graph_writes_to():
    pair = twins(Counter())
    for model in pair:
        model.calls = torch.zeros(3, 4)
        model(torch.randn(3, 4))
    assert_close(*(model(model.calls) for model in pair))


class Memory(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.register_buffer("keys", torch.zeros(128, 4))

    def forward(self, x, place):
        scores = x @ self.keys.T
        self.keys.index_copy_(0, place, super().forward(x))
        return scores


@torch.inference_mode()
def test_a_buffer_that_the_graph_writes_to_is_not_frozen():
    (ours, stock), x = twins(Memory()), torch.randn(1, 4)
    with runs(program=12, pack_program=1):
        for place in torch.arange(3, 9)[:, None]:
            assert_close(ours(x, place), stock(x, place))


class Tied(nn.Sequential):
    def forward(self, x):
        return super().forward(x) + (self[0].weight is self[1].weight)


def test_weights_that_are_tied_after_the_first_call():
    pair, x = twins(Tied(nn.Linear(4, 4), nn.Linear(4, 4))), torch.randn(3, 4)
    for model in pair:
        model(x)
        model[1].weight = model[0].weight
    assert_close(*(model(x) for model in pair))


class FromNumpy(nn.Linear):
    def forward(self, x):
        return super().forward(torch.from_numpy(x)) * torch.from_numpy(self.scales)


def test_numpy_arrays_as_arguments_and_attributes():
    model, x = FromNumpy(4, 4), torch.randn(3, 4).numpy()
    model.scales = torch.randn(4).numpy()
    ours, stock = twins(model)
    with runs(program=1, pack_program=1):
        assert_close(ours(x), stock(x))


def test_threads_share_two_instances():
    pairs, x = [twins(mlp()) for _ in range(2)], torch.randn(3, 24)
    for ours, _ in pairs:
        ours(x)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda pair: pair[0](x), pairs * 50))
    for actual, (_, stock) in zip(answers, pairs * 50, strict=True):
        assert_close(actual, stock(x))
