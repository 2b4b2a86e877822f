"""A compiled model in a server's life: threads, wrappers, copies and its end."""

import copy
import functools
import gc
import inspect
import pickle
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers
from torch import nn

import treadle
from compiling import twins
from support import assert_close, counting, mlp, run_python, runs
from treadle._bridge import frozen
from treadle._compile import backend, programs, turns


@pytest.fixture
def graphs(monkeypatch):
    """Each inference graph that is compiled."""
    compiled, compile_inference = [], backend.compile_inference
    monkeypatch.setattr(
        backend, "compile_inference", lambda *given: compiled.append(1) or compile_inference(*given)
    )
    return compiled


def call_together(model, x, count=6):
    barrier = threading.Barrier(count)
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda _: (barrier.wait(), model(x))[1], range(count)))


def test_first_calls_that_arrive_together_compile_and_pack_once(graphs):
    (ours, stock), x = twins(mlp()), torch.randn(3, 24)
    with runs(program=6, pack_program=2):
        for actual in call_together(ours, x):
            assert_close(actual, stock(x))
    assert len(graphs) == 1


def test_calls_of_a_new_kind_that_arrive_together_compile_once(graphs):
    (ours, stock), x = twins(nn.Linear(24, 8)), torch.randn(2, 3, 24)
    ours(x[0])
    for actual in call_together(ours, x):
        assert_close(actual, stock(x))
    assert len(graphs) == 2


def test_a_first_call_may_wait_for_another(monkeypatch):
    monkeypatch.setattr(turns, "_WAIT_SECONDS", 0.05)
    meeting = threading.Barrier(2, timeout=60)

    class Meeting(nn.Linear):
        def forward(self, x):
            torch.compiler.disable(meeting.wait)()
            return super().forward(x)

    ours, x = treadle.optimize(Meeting(4, 4), freeze=True, compile=True), torch.randn(3, 4)
    for actual in call_together(ours, x, 2):
        assert_close(actual, nn.Linear.forward(ours, x))


class Parts(nn.Sequential):
    """Unlike those of a plain `Sequential`, its parts are compiled too."""


@pytest.fixture
def no_collections():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("no_collections")
@pytest.mark.parametrize("exclude", [(), "0"])
@pytest.mark.parametrize("clone", [lambda model: model, copy.deepcopy], ids=["itself", "copy"])
@torch.no_grad()
def test_deleting_a_model_frees_it_at_once(clone, exclude):
    before = len(frozen.entries)
    model = clone(treadle.optimize(Parts(*mlp()), freeze=True, compile=True, exclude=exclude))
    with counting() as calls:
        for _ in range(2):
            model(torch.randn(3, 24))
            model[2](torch.randn(3, 40))
    assert calls["program"] == 4
    parts = [*model.modules(), *(weight.untyped_storage() for weight in model.parameters())]
    parts = [*map(weakref.ref, parts)]
    del model
    assert [part() for part in parts] == [None] * len(parts)
    assert len(frozen.entries) <= before


def test_what_tracing_left_behind_does_not_keep_a_model_alive():
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8, "vocab_size": 9}
    config = transformers.BertConfig(num_hidden_layers=1, **sizes)
    model, _ = twins(transformers.BertModel(config))
    with counting() as calls:
        model(torch.randint(9, (2, 3)))
    assert calls["program"]
    weights = [weakref.ref(weight.untyped_storage()) for weight in model.parameters()]
    del model
    assert not any(weight() is not None for weight in weights)


def test_a_deleted_models_programs_are_collected(monkeypatch):
    runners, partition_runner = [], programs.partition_runner

    def spy(*arguments):
        runners.append(weakref.ref(runner := partition_runner(*arguments)))
        return runner

    monkeypatch.setattr(programs, "partition_runner", spy)
    twins(mlp())[0](torch.randn(3, 24))
    gc.collect()
    assert [runner() for runner in runners] == [None]


def test_a_forward_that_is_kept_outlives_its_model():
    (ours, stock), x = twins(mlp()), torch.randn(3, 24)
    forward = ours.forward
    del ours
    with runs(program=1, pack_program=2):
        assert_close(forward(x), stock(x))


def doubled(forward, *args):
    return 2 * forward(*args)


def wrap_forwards(model):
    """As accelerate does for its hooks and for autocast."""
    for module in model.modules():
        wrapper = functools.partial(doubled, module.forward)
        module.forward = functools.update_wrapper(wrapper, module.forward)
    return model


@pytest.mark.parametrize(
    "clone", [lambda model: model, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_restore_reaches_through_wrappers_and_keeps_them(clone):
    (ours, stock), x = twins(mlp()), torch.randn(3, 24)
    ours, expected = clone(wrap_forwards(ours)), wrap_forwards(stock)(x)
    with runs(program=1, pack_program=2):
        assert_close(ours(x), expected)
    treadle.restore(ours)
    with runs():
        assert torch.equal(ours(x), expected)
        assert torch.equal(clone(ours)(x), expected)
    with runs(program=1, pack_program=2):
        assert_close(treadle.optimize(ours, freeze=True, compile=True)(x), expected)


def test_a_wrapper_that_is_bound_as_a_method_is_copied_with_the_model():
    (ours, stock), x = twins(mlp()), torch.randn(3, 24)
    ours.original_forward, function = ours.forward, ours.forward.__func__
    wrapper = functools.wraps(function)(lambda *args: doubled(function, *args))
    ours.forward = types.MethodType(wrapper, ours)
    assert inspect.signature(ours.forward) == inspect.signature(stock.forward)
    twin = copy.deepcopy(ours)
    for model in twin, stock:
        model[0].weight.data.mul_(3)
    with runs(program=1, pack_program=2):
        assert_close(twin(x), 2 * stock(x))
    with runs():
        assert torch.equal(treadle.restore(twin)(x), 2 * stock(x))


def test_a_child_that_is_forked_during_the_first_call_answers():
    run_python("""
        import os, signal, threading, torch, treadle
        from treadle._compile import backend

        compiling, forked = threading.Event(), threading.Event()
        compile_inference = backend.compile_inference
        backend.compile_inference = lambda *given: (
            compiling.set(), forked.wait(), compile_inference(*given)
        )[-1]
        model = treadle.optimize(torch.nn.Linear(4, 4), freeze=True, compile=True)
        x = torch.ones(2, 4)
        threading.Thread(target=model, args=(x,)).start()
        compiling.wait()
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(not torch.allclose(model(x), x @ model.weight.T + model.bias))
        forked.set()
        assert os.wait()[1] == 0
    """)


class Scaled(nn.Linear):
    scale = 1.0

    def forward(self, x):
        return super().forward(x) * self.scale


def test_a_shallow_copy_runs_itself():
    (ours, stock), x = twins(Scaled(4, 4)), torch.randn(3, 4)
    twin = copy.copy(ours)
    twin.scale = 3.0
    with runs(program=2, pack_program=1):
        assert_close(twin(x), 3 * stock(x))
        assert_close(ours(x), stock(x))
