"""`treadle.ops.attention` and its backward pass, against PyTorch in f64."""

import math

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from support import BF16_ERROR, F16_ERROR, F32_ERROR, assert_close, runs
from treadle import ops

NAMES = ("query", "key", "value")


def problem(key_heads=2, queries=70, keys=110, value_size=24, dtype=np.float32):
    """The query, key, value and the output's gradient, with heads that lie side by side."""
    random = np.random.default_rng(0)
    shapes = [(queries, 4, 16), (keys, key_heads, 16), (keys, key_heads, value_size)]
    shapes.append((queries, 4, value_size))
    return [random.normal(size=(2, *shape)).astype(dtype).swapaxes(1, 2) for shape in shapes]


def exact(array):
    return torch.from_numpy(array.astype(np.float64)).requires_grad_()


def both_passes(gradient, *inputs, out=None, **options):
    options["log_sum_exp"] = np.empty(gradient.shape[:3], np.float32)
    with runs(attention=1, attention_backward=1):
        output = ops.attention(*inputs, **options)
        return output, ops.attention_backward(gradient, *inputs, output=output, out=out, **options)


@pytest.mark.parametrize(("causal", "scale"), [(False, None), (True, 0.3)])
@pytest.mark.parametrize(
    ("dtype", "limit"),
    [(np.float32, F32_ERROR), (ml_dtypes.bfloat16, BF16_ERROR), (np.float16, F16_ERROR)],
)
def test_grouped_heads_in_each_type(dtype, limit, causal, scale):
    *inputs, gradient = problem(dtype=dtype)
    leaves = [exact(array) for array in inputs]
    expected = scaled_dot_product_attention(*leaves, is_causal=causal, scale=scale, enable_gqa=True)
    expected.backward(exact(gradient))

    output, gradients = both_passes(gradient, *inputs, causal=causal, scale=scale)
    assert tuple(gradients) == NAMES
    assert {array.dtype for array in (output, *gradients.values())} == {np.dtype(dtype)}
    assert_close(output, expected, limit)
    for name, leaf in zip(NAMES, leaves, strict=True):
        assert_close(gradients[name], leaf.grad, limit)


def test_dropout_and_a_learned_bias():
    *inputs, gradient = problem(key_heads=4)
    bias = np.random.default_rng(1).normal(size=(4, 70, 110)).astype(np.float32)
    options = {"dropout": 0.25, "seed": -3}
    identity = np.broadcast_to(np.eye(110, dtype=np.float32), (2, 4, 110, 110))
    kept = torch.from_numpy(ops.attention(*inputs[:2], identity, **options) != 0)
    assert kept.double().mean().item() == pytest.approx(0.75, abs=0.01)

    query, key, value, mask = (exact(array) for array in (*inputs, bias))
    expected = ((query @ key.mT / 4 + mask).softmax(-1) * kept / 0.75) @ value
    expected.backward(exact(gradient))

    out = {"key": np.empty_like(inputs[1]), "mask": None}
    output, gradients = both_passes(gradient, *inputs, bias, out=out, **options)
    assert gradients.keys() == out.keys()
    assert gradients["key"] is out["key"]
    assert_close(output, expected)
    assert_close(gradients["key"], key.grad)
    assert_close(gradients["mask"].sum(0), mask.grad)


def test_either_backward_pass_can_follow_either_forward_pass():
    *inputs, gradient = map(torch.from_numpy, problem(key_heads=4, value_size=16))
    mask = torch.zeros(2, 1, 70, 110)
    mask[0, :, :, 90:] = mask[1, :, 5] = -math.inf
    aten = torch.ops.aten
    output, totals = aten._scaled_dot_product_flash_attention_for_cpu(*inputs, attn_mask=mask)

    def torch_backward(*saved):
        return aten._scaled_dot_product_flash_attention_for_cpu_backward(
            gradient, *inputs, *saved, 0.0, False, attn_mask=mask
        )

    own_output, own_totals = torch.empty_like(output), torch.empty_like(totals)
    ops.attention(*inputs, mask, log_sum_exp=own_totals, out=own_output)
    assert_close(own_totals, totals)
    own = ops.attention_backward(gradient, *inputs, mask, output=output, log_sum_exp=totals)
    mixed, expected = torch_backward(own_output, own_totals), torch_backward(output, totals)
    for actual, wanted in zip([*own.values(), *mixed], expected * 2, strict=True):
        assert_close(actual, wanted)


def test_errors_name_the_argument():
    query, key, value, gradient = problem()
    with pytest.raises(ValueError, match=r"query has shape \[4, 70, 16\]"):
        ops.attention(query[0], key, value)
    with pytest.raises(ValueError, match="dropout is 2"):
        ops.attention(query, key, value, dropout=2)
    with pytest.raises(TypeError, match="mask"):
        ops.attention(query, key, value, np.ones(110, bool))
    with pytest.raises(ValueError, match="log_sum_exp is missing"):
        ops.attention_backward(gradient, query, key, value, output=gradient, log_sum_exp=None)
    with pytest.raises(ValueError, match="out has the key 'bias'"):
        both_passes(gradient, query, key, value, out={"bias": None})
