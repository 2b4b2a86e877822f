"""A file from either of PyTorch's exporters gives eager's answers, with the usual fusions."""

from collections import Counter

import numpy as np
import pytest
import torch
import transformers
from torch import nn

import treadle
from support import assert_close
from treadle._bench.contenders import error_norm

pytestmark = pytest.mark.filterwarnings("ignore")


class _Bert(nn.Module):
    def __init__(self, attention):
        super().__init__()
        sizes = {"hidden_size": 128, "num_attention_heads": 2, "intermediate_size": 256}
        config = transformers.BertConfig(
            vocab_size=50, num_hidden_layers=1, attn_implementation=attention, **sizes
        )
        self.model = transformers.BertModel(config, add_pooling_layer=False)

    def forward(self, tokens, mask):
        return self.model(tokens, mask).last_hidden_state


def sentences(batch, length):
    mask = torch.arange(length) <= torch.arange(batch)[:, None] * 4
    return torch.randint(50, (batch, length)), mask.long()


def operations(model, *inputs):
    return Counter(step.operation for step in model.profile(*inputs))


@pytest.mark.parametrize(
    ("attention", "options"),
    [
        ("eager", {"dynamo": False, "opset_version": 14}),
        ("sdpa", {"dynamo": False, "opset_version": 17}),
        ("sdpa", {"dynamo": True}),
    ],
)
def test_a_transformer(attention, options, tmp_path):
    stock, path, axes = _Bert(attention).eval(), tmp_path / "bert.onnx", {0: "batch", 1: "length"}
    shapes = "dynamic_shapes" if options["dynamo"] else "dynamic_axes"
    names = ["tokens", "mask"]
    options = {**options, shapes: dict.fromkeys(names, axes)}
    torch.onnx.export(stock, sentences(2, 7), path, input_names=names, **options)
    model = treadle.load(path)
    for size in (3, 20), (1, 1), (2, 70):
        inputs = sentences(*size)
        [states] = model(*inputs).values()
        assert_close(states, stock(*inputs))
    fused = {"linear x3": 1, "attention": 1, "linear + gelu": 1, "linear + residual": 2}
    assert operations(model, *inputs) >= Counter(fused, layer_norm=3)
    copies = [step.shape for step in model.profile(*inputs) if step.operation == "copy"]
    assert all(np.prod(shape) < states.size for shape in copies)

    quantized = treadle.load(path, quantize="int8")
    assert "int8 linear x3" in operations(quantized, *inputs)
    assert 1e-5 < error_norm(*quantized(*inputs).values(), states) < 0.02


class _Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(8, 16, 3, 2, 1), nn.Conv2d(16, 16, 3, padding=1)
        self.up = nn.ConvTranspose2d(16, 8, 3, 2, 1, 1)
        self.scale, self.shift = nn.Buffer(torch.rand(16, 1, 1) + 1), nn.Buffer(torch.randn(1))

    def forward(self, x):
        x = nn.functional.silu(self.first(x) * self.scale - self.shift)
        return self.up(torch.relu(self.second(x) + x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_convolutions(dtype, tmp_path):
    stock, path = _Block().eval().to(dtype), tmp_path / "block.onnx"
    axes = {"x": {0: "batch", 2: "height", 3: "width"}}
    example = torch.randn(1, 8, 9, 9, dtype=dtype)
    torch.onnx.export(stock, (example,), path, input_names=["x"], dynamic_axes=axes, dynamo=False)
    model = treadle.load(path)
    for shape in (2, 8, 30, 41), (1, 8, 1, 2):
        x = torch.randn(shape, dtype=dtype)
        [y] = model(x).values()
        assert y.dtype == x.numpy().dtype
        assert_close(y, stock(x), 1e-5 if y.dtype == np.float32 else 3e-3)
    if dtype is torch.float32:
        assert list(operations(model, x))[:3] == ["conv + silu", "conv + residual + relu", "conv"]
