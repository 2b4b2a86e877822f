"""Run where Treadle and PyTorch are installed. The argument is PyTorch's expected version."""

import sys
from pathlib import Path

import torch
from torch import nn

import treadle

assert torch.__version__.partition("+")[0] == sys.argv[1], torch.__version__
for module in (treadle, treadle._native):
    assert Path(module.__file__).is_relative_to(sys.prefix), module.__file__

torch.manual_seed(0)
model = nn.Sequential(nn.Conv1d(4, 8, 3), nn.Linear(10, 16), nn.LSTM(16, 8)).eval()
x = torch.randn(2, 4, 12)
with torch.no_grad():
    expected = model(x)
    torch.testing.assert_close(treadle.optimize(model)(x), expected)
calls = treadle._native.call_counts()
assert calls["conv"] == calls["linear"] == calls["rnn"] == 1, calls

treadle.restore(model)
with torch.no_grad():
    compiled = torch.compile(model, backend="treadle")
    torch.testing.assert_close(compiled(x), expected)
assert treadle._native.call_counts()["program"] > 0
