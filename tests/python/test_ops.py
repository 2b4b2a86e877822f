"""`treadle.ops` on NumPy and DLPack arrays."""

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from support import BF16_ERROR, F32_ERROR, HAS_BF16_INSTRUCTIONS, as_f64, assert_close, error
from treadle import ops

BF16 = ml_dtypes.bfloat16
ACTIVATIONS = {
    None: lambda x: x,
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "silu": functional.silu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "leaky_relu": functional.leaky_relu,
    ("leaky_relu", 0.3): lambda x: functional.leaky_relu(x, 0.3),
    "hardswish": functional.hardswish,
    "hardsigmoid": functional.hardsigmoid,
    ("clamp", -0.5, 2): lambda x: x.clamp(-0.5, 2),
}


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


@st.composite
def strided(draw, shape, dtype):
    """Small integers, whose products are exact, with axes permuted, spread out and reversed."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 2, -1])) for _ in shape]
    sizes = [shape[axis] * abs(steps[axis]) for axis in order]
    base = np.random.default_rng(sizes).integers(-2, 3, sizes).astype(dtype)
    return base.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]


class Foreign:
    """An array of some other library, which speaks only DLPack."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


sizes = st.integers(0, 40)
dtypes = st.sampled_from([np.float32, BF16])


@given(st.data(), st.lists(st.integers(0, 4), max_size=3), sizes, sizes, dtypes, st.booleans())
def test_linear_takes_any_shape_and_strides(data, rows, inputs, outputs, dtype, pack):
    x = data.draw(strided((*rows, inputs), dtype))
    weight = data.draw(strided((outputs, inputs), dtype))
    bias = data.draw(strided((outputs,), dtype))
    residual = data.draw(strided((*rows, outputs), dtype))
    weights = [ops.pack_linear(weight, bias)] if pack else [weight, bias]
    y = ops.linear(x, *weights, residual=residual)
    assert y.dtype == dtype
    expected = as_f64(x) @ as_f64(weight).T + as_f64(bias) + as_f64(residual)
    np.testing.assert_array_equal(as_f64(y), expected, strict=True)


@given(st.data(), sizes, sizes, sizes, dtypes, dtypes)
def test_matmul_broadcasts_any_strides(data, rows, depth, columns, left_type, right_type):
    left = data.draw(strided((2, 1, rows, depth), left_type))
    right = data.draw(strided((3, depth, columns), right_type))
    product = ops.matmul(left, right)
    assert product.dtype == (BF16 if left_type is right_type is BF16 else np.float32)
    np.testing.assert_array_equal(as_f64(product), as_f64(left) @ as_f64(right), strict=True)


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
def test_activations_and_their_gradients(activation):
    arrays = {
        "input": normal(2, 5, 19),
        "weight": normal(23, 19) / 4,
        "bias": normal(23),
        "residual": normal(2, 5, 23),
    }
    exact = {name: torch.tensor(as_f64(a), requires_grad=True) for name, a in arrays.items()}
    before = functional.linear(exact["input"], exact["weight"], exact["bias"]) + exact["residual"]
    expected = ACTIVATIONS[activation](before)
    dy = normal(10, 23).reshape(2, 5, 23)
    expected.backward(torch.tensor(as_f64(dy)))

    options = {"activation": activation, "preactivation": np.full_like(dy, np.nan)}
    assert_close(ops.linear(**arrays, **options), expected)
    assert_close(options["preactivation"], before)
    packed = ops.pack_linear(arrays["weight"], arrays["bias"], activation=activation)
    assert_close(ops.linear(arrays["input"], packed, residual=arrays["residual"]), expected)
    gradients = ops.linear_backward(
        dy, arrays["input"], arrays["weight"], out=dict.fromkeys(arrays), **options
    )
    for name, tensor in exact.items():
        assert_close(gradients[name], tensor.grad)


def test_backward_computes_what_is_asked_and_accumulates():
    dy, x, weight = normal(6, 5), normal(6, 7), normal(5, 7)
    assert list(ops.linear_backward(dy, x, weight)) == ["input", "weight", "bias"]
    total = np.ones_like(weight)
    gradients = ops.linear_backward(dy, x, weight, out={"weight": total}, accumulate=True)
    assert list(gradients) == ["weight"]
    assert gradients["weight"] is total
    assert_close(total, 1 + as_f64(dy).T @ as_f64(x))


def test_out_is_returned_and_may_be_the_residual():
    x, weight, y = normal(4, 9), normal(6, 9), normal(4, 6)
    expected = as_f64(x) @ as_f64(weight).T + y
    assert ops.linear(x, ops.pack_linear(weight), residual=y, out=y, threads=1) is y
    assert_close(y, expected)


def test_packed_weights_are_a_copy():
    x, weight = normal(4, 9), normal(6, 9)
    packed, expected = ops.pack_linear(weight), as_f64(x) @ as_f64(weight).T
    weight[:] = np.nan
    assert_close(ops.linear(x, packed), expected)


def test_bf16_weights_can_serve_f32_inputs():
    x, weight = normal(4, 64), normal(64, 64, dtype=BF16)
    expected = as_f64(x) @ as_f64(weight).T
    assert_close(ops.linear(x, weight), expected)
    assert_close(ops.linear(x, ops.pack_linear(weight, dtype=np.float32)), expected)


def test_fast_math_applies_only_with_bf16_instructions():
    x, weight = normal(64, 256), normal(128, 256)
    expected = as_f64(x) @ as_f64(weight).T
    fast = ops.pack_linear(weight, fast_math=True)
    lost = error(ops.linear(x, fast), expected)
    assert (lost > F32_ERROR) == HAS_BF16_INSTRUCTIONS
    assert lost < BF16_ERROR


@pytest.mark.parametrize("wrap", [torch.from_numpy, Foreign])
def test_arrays_of_other_libraries(wrap):
    x, weight = normal(3, 4, 9).transpose(1, 0, 2), normal(6, 9)
    y = ops.linear(wrap(x), wrap(weight))
    assert type(y) is np.ndarray
    assert_close(y, as_f64(x) @ as_f64(weight).T)
    out = np.zeros_like(y)
    ops.linear(x, weight, out=wrap(out))
    np.testing.assert_array_equal(out, y)


def test_negated_tensor_keeps_its_sign():
    x, weight = torch.randn(3, 9, dtype=torch.complex64).conj().imag, normal(6, 9)
    assert x.is_neg()
    assert_close(ops.linear(x, weight), as_f64(x.resolve_neg()) @ as_f64(weight).T)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"input": normal(4, 9, dtype=np.float64)}, TypeError, "input is .*float64, expected"),
        ({"input": [[1.0]]}, TypeError, "input is list, expected"),
        ({"input": None}, TypeError, "input is None"),
        ({"input": normal(4, 8)}, ValueError, "input.*8.*9"),
        ({"input": normal(*[1] * 8, 9)}, ValueError, "input has 9 axes"),
        ({"out": np.zeros(97, np.uint8)[1:].view("f").reshape(4, 6)}, ValueError, "aligned"),
        ({"input": torch.ones(4, 9).to_sparse()}, ValueError, "input .*dense"),
        ({"input": torch.ones(4, 9, device="meta")}, ValueError, "input .*CPU"),
        ({"weight": normal(9)}, ValueError, "weight has 1 axes"),
        ({"bias": normal(5)}, ValueError, "bias.*5.*6"),
        ({"out": normal(4, 5)}, ValueError, "out.*5.*6"),
        ({"out": read_only(normal(4, 6))}, ValueError, "out is read-only"),
        ({"activation": "swish"}, ValueError, "activation is 'swish', expected 'relu'"),
        ({"activation": ("clamp", 1)}, ValueError, "activation is"),
        ({"threads": 0}, ValueError, "threads is 0"),
        ({"weight": ops.pack_linear(normal(6, 9)), "bias": normal(6)}, ValueError, "pack_linear"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(change, kind, message):
    out = np.full((4, 6), 7, np.float32)
    with pytest.raises(kind, match=message):
        ops.linear(**{"input": normal(4, 9), "weight": normal(6, 9), "out": out} | change)
    assert (out == 7).all()


def test_out_may_not_overlap_an_input():
    x = normal(6, 6)
    with pytest.raises(ValueError, match="overlap"):
        ops.linear(x, normal(6, 6), out=x)
    with pytest.raises(ValueError, match="overlap"):
        ops.matmul(normal(6, 6), x, out=x)


def test_bad_requests_for_gradients():
    arrays = normal(6, 5), normal(6, 7), normal(5, 7)
    with pytest.raises(ValueError, match="key 'weights'"):
        ops.linear_backward(*arrays, out={"weights": None})
    with pytest.raises(ValueError, match="accumulate"):
        ops.linear_backward(*arrays, accumulate=True)
    with pytest.raises(ValueError, match="preactivation"):
        ops.linear_backward(*arrays, activation="gelu")
