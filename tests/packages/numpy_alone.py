"""Run where Treadle is installed and PyTorch is not, beside the files of export_model.py."""

import sys

import numpy as np

import treadle

rng = np.random.default_rng(0)
x, first, second = (
    rng.standard_normal(shape, np.float32) for shape in [(5, 24), (40, 24), (8, 40)]
)
scores = treadle.ops.linear(treadle.ops.linear(x, first, activation="relu"), second)
np.testing.assert_allclose(scores, np.maximum(x @ first.T, 0) @ second.T, atol=1e-4)

outputs = treadle.load("model.onnx")(x=np.load("x.npy"))
np.testing.assert_allclose(outputs["y"], np.load("y.npy"), atol=1e-5)

for name in ("nn", "optimize", "report", "restore"):
    try:
        getattr(treadle, name)(print)
        sys.exit(f"treadle.{name} found PyTorch")
    except ModuleNotFoundError as error:
        advice = str(error)
    assert 'pip install "torch' in advice, advice
