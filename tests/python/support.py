"""What the Python tests share."""

import contextlib
import os
import subprocess
import sys
import textwrap
from collections import Counter

import numpy as np
import torch

import treadle
from treadle import _native

F32_ERROR, BF16_ERROR, F16_ERROR = 1e-5, 1e-2, 2e-3
HAS_BF16_INSTRUCTIONS = treadle.isa().endswith("bf16")


@contextlib.contextmanager
def counting():
    """Yields a Counter that, after the block, holds the calls that the extension completed."""
    calls, before = Counter(), Counter(_native.call_counts())
    yield calls
    calls.update(Counter(_native.call_counts()) - before)


@contextlib.contextmanager
def runs(**expected):
    """The block makes exactly these calls to the extension. With none, it is all PyTorch's."""
    with counting() as calls:
        yield
    assert dict(calls) == expected


def as_f64(array):
    if isinstance(array, torch.Tensor):
        return array.detach().double().numpy()
    return np.asarray(array).astype(np.float64)


def error(actual, expected):
    """The largest difference over the largest magnitude."""
    actual, expected = as_f64(actual), as_f64(expected)
    assert actual.shape == expected.shape
    return np.abs(actual - expected).max(initial=0) / np.abs(expected).max(initial=1e-30)


def assert_close(actual, expected, limit=F32_ERROR):
    assert error(actual, expected) <= limit


def exact_linear(layer, x):
    """What a Linear with the layer's present weights gives, in f64."""
    bias = None if layer.bias is None else layer.bias.double()
    return torch.nn.functional.linear(x.double(), layer.weight.double(), bias)


def mlp():
    return torch.nn.Sequential(torch.nn.Linear(24, 40), torch.nn.Tanh(), torch.nn.Linear(40, 8))


def run_python(source, **environment):
    """Runs a script in a new interpreter, and returns what it printed."""
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout
