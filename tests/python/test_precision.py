"""Fast-math: who turns it on, and that it reaches the operator."""

import pytest
import torch

import treadle
from support import (
    BF16_ERROR,
    F32_ERROR,
    HAS_BF16_INSTRUCTIONS,
    assert_close,
    error,
    exact_linear,
    runs,
)
from treadle import _native
from treadle._bridge import frozen, internals
from treadle._bridge.precision import choose_math
from treadle._native import Math


@pytest.mark.parametrize(
    ("keyword", "switch", "environment", "expected"),
    [
        (None, "none", {}, Math.f32),
        (None, "bf16", {}, Math.fast),
        (None, "none", {"ONEDNN": "BF16"}, Math.fast),
        (None, "none", {"DNNL": "any"}, Math.fast),
        (None, "none", {"ONEDNN": "strict", "DNNL": "bf16"}, Math.f32),
        (None, "ieee", {"ONEDNN": "BF16"}, Math.f32),
        (False, "bf16", {"ONEDNN": "BF16"}, Math.f32),
        (True, "ieee", {}, Math.fast),
    ],
)
def test_keyword_then_switch_then_environment(
    keyword, switch, environment, expected, matmul_switch, monkeypatch
):
    matmul_switch.fp32_precision = switch
    for prefix, value in environment.items():
        monkeypatch.setenv(f"{prefix}_DEFAULT_FPMATH_MODE", value)
    assert choose_math(torch.float32, keyword, "matmul") is expected


@pytest.mark.parametrize("compiled", [False, True])
def test_switching_fast_math_on_after_freezing_repacks(compiled, matmul_switch):
    layer, x = treadle.optimize(torch.nn.Linear(256, 256), freeze=True), torch.randn(64, 256)
    call = torch.compile(layer, backend="eager", fullgraph=True) if compiled else layer
    expected, weights = exact_linear(layer, x), (layer.weight, layer.bias)
    size = frozen.find(weights, (Math.f32, torch.float32, False, None)).nbytes
    assert_close(call(x), expected)

    matmul_switch.fp32_precision = "bf16"
    with runs(pack_linear=1, packed_linear=2):
        call(x)
        lost = error(call(x), expected)
    share = frozen.find(weights, (Math.fast, torch.float32, False, None)).nbytes / size
    assert share == pytest.approx(0.5 if HAS_BF16_INSTRUCTIONS else 1, abs=0.01)
    assert (lost > F32_ERROR) == HAS_BF16_INSTRUCTIONS
    assert lost < BF16_ERROR

    matmul_switch.fp32_precision = "ieee"
    with runs(pack_linear=1, packed_linear=1):
        assert_close(call(x), expected)


def test_the_amx_table_takes_bf16_back_but_not_f16(monkeypatch):
    monkeypatch.setattr(internals, "has_amx", True)
    monkeypatch.setattr(internals, "has_amx_f16", True)
    monkeypatch.setattr(_native, "isa", lambda: "amx")
    assert choose_math(torch.bfloat16, None, "matmul") is Math.bf16
    assert choose_math(torch.float32, True, "matmul") is Math.fast
    with pytest.raises(_native.Error, match="float16 faster"):
        choose_math(torch.float16, None, "matmul")


@pytest.mark.parametrize("freeze", [False, True])
def test_with_amx_only_f32_is_treadles(freeze, monkeypatch):
    monkeypatch.setattr(internals, "has_amx", True)
    layer, x = torch.nn.Linear(32, 16), torch.randn(4, 32)
    expected = exact_linear(layer, x)
    with runs():
        treadle.optimize(layer, freeze=freeze, fast_math=True)
        assert_close(layer(x), expected)
        assert_close(torch.ops.treadle.linear(x, layer.weight, layer.bias, None, True), expected)
    treadle.optimize(layer, freeze=freeze)
    with runs(), torch.autocast("cpu"):
        assert_close(layer(x), expected, BF16_ERROR)
    with runs(**{"packed_linear" if freeze else "linear": 1}):
        assert_close(layer(x), expected)
