"""An hour's worth of calls, at twenty a second and with no pause, leaves memory flat."""

import gc
import random
import resource
from pathlib import Path

import pytest
import torch

import treadle
from support import counting

CALLS_A_MINUTE = 20 * 60


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def swapped(model, _):
    return treadle.optimize(model.eval(), freeze=True, quantize="int8")


def compiled(model, _):
    return treadle.optimize(model.eval(), freeze=True, compile=True)


def training(model, _):
    treadle.optimize(model, compile=True)
    return lambda x: model(x).sum().backward()


def from_a_file(model, folder):
    axes = {"x": {0: "batch", 1: "length"}}
    path, x = folder / "model.onnx", torch.randn(2, 3, 64)
    torch.onnx.export(model.eval(), (x,), path, input_names=["x"], dynamic_axes=axes, dynamo=False)
    loaded = treadle.load(path)
    return lambda x: loaded(x.numpy())


@pytest.mark.parametrize("prepare", [swapped, compiled, training, from_a_file])
def test_memory_is_flat_after_the_first_minutes(prepare, tmp_path):
    nn, sizes = torch.nn, random.Random(0)
    model = nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.LayerNorm(128), nn.Linear(128, 64))
    call = prepare(model, tmp_path)

    def run_minutes(minutes):
        for _ in range(minutes * CALLS_A_MINUTE):
            call(torch.randn(sizes.randint(1, 4), sizes.randint(1, 40), 64))
        return resident_bytes()

    warm = run_minutes(5)
    with counting() as calls:
        # One small object that each call leaked would come to 4 MiB.
        assert run_minutes(55) - warm < 2 << 20
    assert calls.total() >= 55 * CALLS_A_MINUTE
