"""`torch.onnx.export` on optimised models."""

import onnx
import pytest
import torch
from torch import nn

import treadle
from support import assert_close, counting

pytestmark = pytest.mark.filterwarnings("ignore")  # The exporters', about themselves.

FROZEN = {"freeze": True}
INT8 = {"freeze": True, "quantize": "int8"}


class EveryLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(8, 16, 3, padding=1, padding_mode="reflect")
        self.up = nn.ConvTranspose1d(16, 16, 2, stride=2)
        self.lstm = nn.LSTM(16, 32, batch_first=True)
        self.mix = nn.Linear(32, 32)  # On three axes, for which the exporter transposes it.
        self.cell = nn.GRUCell(32, 64)
        self.head = nn.Linear(64, 64)

    def forward(self, x):
        states, _ = self.lstm(self.up(self.conv(x).relu()).transpose(1, 2))
        return self.head(self.cell(self.mix(states)[:, -1]))


@pytest.mark.parametrize(
    ("dynamo", "options"),
    [
        (False, {}),
        (False, FROZEN),
        (False, INT8),
        (True, {}),
        (True, INT8),
        (None, {**INT8, "compile": True, "exclude": "cell"}),
    ],
    ids=str,
)
def test_the_file_is_standard_and_the_model_stays_optimised(dynamo, options, tmp_path):
    model, x, path = EveryLayer().eval(), torch.randn(2, 8, 3), tmp_path / "model.onnx"
    with torch.no_grad():
        expected = model(x)
    treadle.optimize(model, **options)
    with counting() as calls_before:
        before = model(x).detach()  # Its graph would hold the weights.
    # Compiling is slow, so one such model meets both exporters.
    for uses_dynamo in (False, True) if dynamo is None else (dynamo,):
        torch.onnx.export(model, (x,), path, dynamo=uses_dynamo, verbose=False)
        assert {node.domain for node in onnx.load(path).graph.node} == {""}
        (answer,) = treadle.load(path)(x.numpy()).values()
        assert_close(answer, expected)
        with counting() as calls:
            assert torch.equal(model(x), before)
        # The exporter reads the weights through pointers that could write, so they pack again.
        ran = [{name for name in each if "pack_" not in name} for each in (calls, calls_before)]
        assert ran[0] == ran[1] != set()
