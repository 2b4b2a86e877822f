"""The contract of `freeze`, in compiled graphs."""

import gc

import pytest
import torch
from torch import nn

import treadle
from compiling import check, compiled, with_seeded_statistics
from support import assert_close, mlp, runs
from treadle._bridge import frozen
from treadle._compile.observe import observe

IMAGES = 2, 3, 6, 6


def network():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(64, 5)
    return with_seeded_statistics(nn.Sequential(*layers))


@pytest.fixture
def registry():
    frozen.entries.clear()
    return frozen.entries


def test_two_instances_share_a_graph_and_not_weights():
    first, second, x = network(), network(), torch.randn(IMAGES)
    fast = compiled(lambda model, x: model(x), freeze=True)
    check(lambda x: fast(first, x), first, x)
    with torch.compiler.set_stance("fail_on_recompile"), runs(program=3, pack_program=2):
        for model in second, first, second:
            check(lambda x, model=model: fast(model, x), model, x)


def test_changed_weights_and_statistics_are_seen():
    model, x = network(), torch.randn(IMAGES)
    fast = compiled(model, freeze=True)
    check(fast, model, x)
    for change, packs in [
        (lambda: model.load_state_dict(network().state_dict()), 2),
        (lambda: model.load_state_dict(network().state_dict(), assign=True), 2),
        (lambda: model[1].running_mean.data.add_(1), 1),
        (lambda: model[4].weight.data.mul_(2), 1),
    ]:
        change()
        with runs(program=2, pack_program=packs):
            check(fast, model, x)
            check(fast, model, x)


def test_without_freeze_nothing_is_kept(registry):
    model, x = network(), torch.randn(IMAGES)
    fast = compiled(model)
    with runs(program=2):
        check(fast, model, x)
        model[0].weight.data[1, 2, 0, 1] += 5
        model[1].running_var.data[3] += 5
        check(fast, model, x)
    assert not registry


def test_graphs_share_packed_weights():
    model = network()
    fast = compiled(model, dynamic=False, freeze=True)
    with runs(program=2, pack_program=2):
        first, second = (check(fast, model, torch.randn(n, *IMAGES[1:])) for n in (1, 3))
    assert first.runs[0].packed == second.runs[0].packed


class Blur(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("kernel", torch.randn(3, 1, 3, 3))

    def forward(self, x):
        return nn.functional.conv2d(x, self.kernel, groups=3)


def test_restoring_or_freeing_the_model_frees_its_packed_weights(registry):
    model, x = nn.Sequential(Blur(), nn.Conv2d(3, 2, 1)), torch.randn(IMAGES)
    fast = compiled(model, freeze=True)
    check(fast, model, x)
    assert len(registry) == 2
    treadle.restore(model)
    assert not registry
    check(fast, model, x)
    assert len(registry) == 2
    del model, fast
    gc.collect()
    assert not registry


def test_inference_mode():
    with torch.inference_mode():
        model, x = network(), torch.randn(IMAGES)
        fast = compiled(model, freeze=True)
        with runs(program=2, pack_program=2):
            check(fast, model, x)
            check(fast, model, x)


def test_a_forgotten_no_grad_is_right():
    model = mlp()
    fast = compiled(model, freeze=True)
    for rows in 1, 3:
        x = torch.randn(rows, 24)
        with observe() as seen:
            output = fast(x)
        assert (output.requires_grad, len(seen.runs)) == (True, 1)
        assert_close(output, model(x))


def test_misaligned_weights_move_once_with_their_views():
    model, x = mlp(), torch.randn(3, 24)
    fast = compiled(model)
    values = model[0].weight.detach()
    memory = bytearray(1 + values.nbytes)
    weight = torch.frombuffer(memory, dtype=torch.float32, offset=1).view(values.shape)
    memory[1:] = values.numpy().tobytes()
    with torch.no_grad():
        expected = model(x)
    model[0].weight.data = weight
    check(fast, lambda _: expected, x)
    assert model[0].weight.data_ptr() == weight.data_ptr()
    assert weight.data_ptr() % 4 == 0
    check(fast, lambda _: expected, x)
