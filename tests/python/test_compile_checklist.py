"""Under `torch.compile`, one guard stands for those on a model, and asks what they would."""

import gc
import weakref

import pytest
import torch
from torch import nn
from torch._dynamo.eval_frame import _debug_get_cache_entry_list

import treadle
from compiling import check, compiled, no_compiling
from support import mlp
from treadle._compile.observe import observe


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Tanh()).eval()
        self.shared = self.layers[0]
        self.gains = {"first": 2.0, "second": 3.0}
        self.sizes = (2, 4)
        self.register_buffer("offset", torch.randn(8))

    def forward(self, x):
        y = self.layers(x) + self.offset + len(self.sizes)
        for gain in self.gains.values():
            y = y * gain + 1
        return y + (self.shared is self.layers[0])


def guards_of(function):
    (entry,) = _debug_get_cache_entry_list(function.__code__)
    return str(entry.guard_manager)


def test_dynamo_keeps_no_guard_on_the_layers():
    model = Block()
    check(compiled(model), model, torch.randn(3, 8))
    guards = guards_of(Block.forward)
    assert "checklist(L['self'])" in guards
    assert "_parameters" not in guards
    assert "._forward_hooks" not in guards


def test_a_filter_is_shown_each_guard_and_its_choice_holds():
    def drop_epsilon(guards):
        return [not guard.name.endswith(".eps") for guard in guards]

    model, x = Block(), torch.randn(3, 8)
    check(fast := compiled(model, guard_filter_fn=drop_epsilon), model, x)
    assert "checklist(" not in guards_of(Block.forward)
    model.layers[1].eps = 1.0
    with no_compiling(), torch.no_grad():
        fast(x)


def test_instances_share_a_graph_and_use_their_own_weights():
    x = torch.randn(3, 8)
    run = compiled(lambda model, x: model(x), freeze=True)
    check(run, lambda model, x: model(x), Block(), x)
    with no_compiling():
        for _ in range(10):
            check(run, lambda model, x: model(x), Block(), x)


def reverse(table):
    for key in reversed(list(table)):
        table[key] = table.pop(key)


CHANGES = {
    "order of layers": lambda model: reverse(model.layers._modules),
    "order of keys": lambda model: reverse(model.gains),
    "further layer": lambda model: model.layers.append(nn.Softmax(1)),
    "further key": lambda model: model.gains.update(third=4.0),
    "length": lambda model: setattr(model, "sizes", (2, 4, 6)),
    "sharing": lambda model: setattr(model, "shared", nn.Linear(8, 8)),
    "statistics": lambda model: setattr(model.layers[1], "running_var", torch.full((8,), 4.0)),
    "strides": lambda model: setattr(model.shared.weight, "data", model.shared.weight.data.t()),
    "negative view": lambda model: setattr(
        model.shared, "bias", nn.Parameter(torch._neg_view(model.shared.bias.data))
    ),
    "buffer": lambda model: setattr(model, "offset", torch.ones(1)),
    "epsilon": lambda model: setattr(model.layers[1], "eps", 0.5),
    "pre-hook": lambda model: model.layers[2].register_forward_pre_hook(lambda _, x: -x[0]),
}


@pytest.mark.parametrize("change", CHANGES)
@torch.no_grad()
def test_a_change_is_seen(change):
    model, x = Block(), torch.randn(3, 8)
    before = (fast := compiled(model, freeze=True))(x)
    CHANGES[change](model)
    with observe() as seen:
        torch.testing.assert_close(fast(x), model(x))
    assert seen.runs
    assert not torch.equal(before, fast(x))


def test_what_the_graph_never_read_may_change():
    model, x = Block(), torch.randn(3, 8)
    check(fast := compiled(model), model, x)
    model.calls, model.head = 1, nn.ReLU()
    model.shared.weight = nn.Parameter(torch.randn(8, 8))
    with no_compiling():
        check(fast, model, x)


def test_a_weight_that_starts_to_train_gets_its_gradient():
    model, x = mlp().requires_grad_(False), torch.randn(3, 24)
    (fast := compiled(model))(x)
    weight = model[0].weight.requires_grad_()
    torch.testing.assert_close(*(torch.autograd.grad(f(x).sum(), weight) for f in (fast, model)))


def test_the_reason_for_a_new_graph_names_the_part():
    model, x = Block(), torch.randn(3, 8)
    check(fast := compiled(model), model, x)
    model.layers[1].train()
    reason = r"_modules\['1'\]\.training is no longer False"
    with no_compiling(), pytest.raises(RuntimeError, match=reason), torch.no_grad():
        fast(x)


@torch._dynamo.config.patch(use_recursive_dict_tags_for_guards=True)
def test_dynamos_own_shortcut_still_sees_a_change():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.LeakyReLU(0.5)), torch.randn(3, 8)
    run = compiled(lambda model, x: model(x))
    for slope in 0.5, 0.5, 0.5, 0.25:
        model[1].negative_slope = slope
        with torch.no_grad():
            torch.testing.assert_close(run(model, x), model(x))


@pytest.mark.parametrize("in_place", [False, True])
def test_a_tensor_that_dlpack_cannot_describe_is_still_guarded(in_place):
    class Counting(nn.Linear):
        def forward(self, x):
            return super().forward(x) * len(self.codes)

    model, x = Counting(8, 8), torch.randn(3, 8)
    fast = treadle.optimize(model, compile=True) if in_place else compiled(model)
    for count in 2, 3:
        model.codes = nn.Parameter(torch.empty(count, dtype=torch.bits8), requires_grad=False)
        with torch.no_grad():
            torch.testing.assert_close(fast(x), Counting.forward(model, x))


@pytest.mark.parametrize("has_layers_as_keys", [False, True])
def test_a_graph_keeps_no_model_alive(has_layers_as_keys):
    model = Block()
    if has_layers_as_keys:
        model.gains = {model.shared: 2.0}
    model.compile(backend="treadle", options={"freeze": True})  # The model refers to itself.
    torch.compiler.reset()
    check(model, model.forward, torch.randn(3, 8))
    assert "checklist(" in guards_of(Block.forward)
    weight = weakref.ref(model.shared.weight)
    del model
    gc.collect()
    assert weight() is None
