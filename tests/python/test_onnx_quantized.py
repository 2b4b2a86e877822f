"""Files that are quantised already: their answers, and the kernels that give them."""

import numpy as np
import pytest
from onnx import TensorProto

from onnx_sketch import (
    Sketch,
    assert_close,
    assert_equal,
    assert_same_steps,
    floats,
    integers,
    scales,
)

BYTES = [np.uint8, np.int8]
WINDOWS = [
    ((12, 8, 3, 3), {"pads": [1, 0, 2, 1], "strides": [2, 1]}),
    ((12, 8, 1, 1), {}),
    ((8, 1, 3, 3), {"group": 8, "auto_pad": "SAME_UPPER"}),
    ((6, 4, 3), {"group": 2, "dilations": [2], "pads": [2, 2]}),
]


@pytest.fixture
def random():
    return np.random.default_rng(18)


def given(sketch, is_constant, *arrays):
    return arrays if is_constant else [sketch.input(array) for array in arrays]


def round_trip(sketch, x, scale, zero_point):
    rounded = sketch.node("QuantizeLinear", x, scale, zero_point)
    return sketch.node("DequantizeLinear", rounded, scale, zero_point)


def images_for(random, dtype, weight_shape):
    return integers(random, dtype, 2, 8, *(11, 9)[: len(weight_shape) - 2])


@pytest.mark.parametrize("dtype", [*BYTES, np.uint16, np.int16])
@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize(
    ("shape", "options"),
    [((), {}), ((7,), {}), ((37,), {"axis": -1}), ((3, 7, 5), {"axis": 2, "block_size": 8})],
)
def test_conversions_are_exact(random, dtype, is_constant, shape, options):
    lists = scales(random, *shape), integers(random, dtype, *shape)
    for operator, x in [
        ("QuantizeLinear", floats(random, 3, 7, 37, scale=np.iinfo(dtype).max / 100)),
        ("DequantizeLinear", integers(random, dtype, 3, 7, 37)),
    ]:
        sketch = Sketch()
        sketch.node(operator, sketch.input(x), *given(sketch, is_constant, *lists), **options)
        assert_equal(sketch.by_treadle(), sketch.by_reference())


def test_values_next_to_a_tie_round_as_their_quotient_does():
    scale = np.float32(0.11)
    ties = (np.arange(-128, 128, dtype=np.float32) + 0.5) * scale
    x = np.stack([np.nextafter(ties, -9), ties, np.nextafter(ties, 9)])
    assert (np.rint(x / scale) != np.rint(x * (1 / scale))).any()
    sketch = Sketch()
    sketch.node("QuantizeLinear", sketch.input(x), scale, np.int8(1))
    assert_equal(sketch.by_treadle(), sketch.by_reference())


def test_a_round_trip_is_one_step_on_any_layout(random):
    sketch = Sketch()
    x = sketch.node("Transpose", sketch.input(floats(random, 70, 90)))
    round_trip(sketch, round_trip(sketch, x, scales(random), np.int8(-7)), np.float32(0.03), None)
    assert_equal(sketch.by_treadle(), sketch.by_reference())
    assert sketch.steps() == ["quantize + dequantize"] * 2


@pytest.mark.parametrize("offset", [0, 9, -9, None])
@pytest.mark.parametrize("threads", [1, 2])
def test_dynamic_quantisation_is_exact(random, offset, threads):
    x = np.zeros((3, 5), np.float32) if offset is None else floats(random, 301, 203) + offset
    sketch = Sketch()
    every_other = sketch.node("Slice", sketch.input(x), [0], [999], [1], [2])
    sketch.node("DynamicQuantizeLinear", every_other, outputs=3)
    assert_equal(sketch.by_treadle(threads=threads), sketch.by_reference())


@pytest.mark.parametrize("left", BYTES)
@pytest.mark.parametrize("right", BYTES)
@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize("columns", [(), (19,)])
def test_integer_products_are_exact(random, left, right, is_constant, columns):
    a, b = integers(random, left, 2, 7, 1100), integers(random, right, 1100, 19)
    a_zero, b_zero = np.array(np.iinfo(left).min, left), integers(random, right, *columns)
    # This sum is odd and beyond 2^24, and its pairs are beyond 16 bits.
    a[0, 0], b[:, 0], b_zero.flat[0] = np.iinfo(left).max, np.iinfo(right).max, np.iinfo(right).min
    b[0, 0] -= 1
    sketch = Sketch()
    weight, zero_point = given(sketch, is_constant, b, b_zero)
    sketch.node("MatMulInteger", sketch.input(a, [0, 1]), weight, sketch.input(a_zero), zero_point)
    expected = (a.astype(np.int32) - a_zero) @ (b.astype(np.int32) - b_zero)
    assert_equal(sketch.by_treadle(), [expected])
    assert (sketch.steps() == ["int8 linear"]) == is_constant


@pytest.mark.parametrize("weight", [64, 65, -64, -65])
def test_weights_at_the_end_of_the_reduced_range_do_not_saturate(weight):
    sketch = Sketch()
    a = sketch.input(np.full((9, 80), 255, np.uint8))
    sketch.node("MatMulInteger", a, np.full((80, 24), weight, np.int8))
    assert_equal(sketch.by_treadle(), [np.full((9, 24), 255 * 80 * weight, np.int32)])


def test_each_row_may_have_a_zero_point(random):
    a, b = integers(random, np.uint8, 5, 5), integers(random, np.int8, 5, 5)
    zero_points = integers(random, np.uint8, 5)
    sketch = Sketch()
    sketch.node("MatMulInteger", sketch.input(a), b, zero_points)
    assert_equal(sketch.by_treadle(), [(a.astype(np.int32) - zero_points[:, None]) @ b])
    sketch.node("MatMulInteger", sketch.input(a[:1]), b, zero_points)
    with pytest.raises(ValueError, match=r"a zero point has shape \[5, 1\]"):
        sketch.load()


@pytest.mark.parametrize(("shape", "options"), WINDOWS)
@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("is_constant", [True, False])
def test_integer_convolutions_are_exact(random, shape, options, dtype, is_constant):
    x, weight = images_for(random, dtype, shape), integers(random, dtype, *shape)
    x_zero, zero_points = integers(random, dtype), integers(random, dtype, shape[0])
    sketch = Sketch()
    operands = given(sketch, is_constant, weight, x_zero, zero_points)
    sketch.node("ConvInteger", sketch.input(x), *operands, **options)
    wide = Sketch()
    centred = (weight.T.astype(float) - zero_points).T
    wide.node("Conv", wide.input(x.astype(float) - x_zero), centred, **options)
    assert_equal(sketch.by_treadle(), [wide.by_reference()[0].astype(np.int32)])
    assert "int8 conv" in sketch.steps()


def dynamic_layer(sketch, operator, x, weight, weight_scales, bias, **options):
    rounded, scale, zero_point = sketch.node("DynamicQuantizeLinear", x, outputs=3)
    both_scales = sketch.node("Mul", scale, weight_scales)
    sums = sketch.node(operator, rounded, weight, zero_point, **options)
    scaled = sketch.node("Mul", sketch.node("Cast", sums, to=TensorProto.FLOAT), both_scales)
    return sketch.node("Add", bias, scaled)


@pytest.mark.parametrize("columns", [(), (96,)])
@pytest.mark.parametrize("bound", [64, 127])
def test_a_dynamic_product_is_one_step_that_follows_each_call(random, columns, bound):
    sketch = Sketch()
    x = sketch.input(floats(random, 2, 60, 96), [0, 1])
    weight = integers(random, np.int8, 96, 96, bound=bound)
    layer = dynamic_layer(
        sketch, "MatMulInteger", x, weight, scales(random, *columns), floats(random, 96)
    )
    sketch.node("Gelu", sketch.node("Add", layer, x))
    model = sketch.load()
    for length, offset in [(60, 0), (60, 2), (3, -1)]:
        sketch.feeds[x] = floats(random, 2, length, 96) + offset
        assert_close(model(**sketch.feeds).values(), sketch.by_reference())
    steps = [step for step in sketch.steps() if step != "multiply"]
    assert steps == ["range + quantize", "int8 linear + residual + gelu"]


@pytest.mark.parametrize(("shape", "options"), WINDOWS[:2])
def test_a_dynamic_convolution_is_one_step_that_follows_each_call(random, shape, options):
    sketch = Sketch()
    x = sketch.input(floats(random, 2, 8, 11, 9))
    weight, bias = integers(random, np.int8, *shape, bound=64), floats(random, 1, 12, 1, 1)
    layer = dynamic_layer(
        sketch, "ConvInteger", x, weight, scales(random, 12, 1, 1), bias, **options
    )
    sketch.node("Relu", layer)
    model = sketch.load()
    for offset in [0, 2]:
        sketch.feeds[x] += offset
        assert_close(model(**sketch.feeds).values(), sketch.by_reference())
    assert sketch.steps() == ["range + quantize", "int8 conv + relu"]


def test_a_factor_for_each_row_stays_out_of_the_product(random):
    sketch = Sketch()
    x, weight = sketch.input(floats(random, 16, 16)), integers(random, np.int8, 16, 16)
    dynamic_layer(sketch, "MatMulInteger", x, weight, scales(random, 16, 1), floats(random, 16, 1))
    assert_close(sketch.by_treadle(), sketch.by_reference())


def dequantized(sketch, random, dtype, shape, axis):
    count = () if axis is None else (shape[axis],)
    lists = scales(random, *count, around=0.002), integers(random, dtype, *count)
    return sketch.node("DequantizeLinear", integers(random, dtype, *shape), *lists, axis=axis or 0)


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize(
    ("operator", "axis", "takes_integers"),
    [
        ("MatMul", None, True),
        ("MatMul", 1, True),
        ("MatMul", 0, False),
        ("Gemm", 0, True),
        ("Gemm", 1, False),
    ],
)
def test_qdq_products(random, dtype, operator, axis, takes_integers):
    sketch = Sketch()
    x = round_trip(sketch, sketch.input(floats(random, 48, 50)), scales(random), np.uint8(120))
    operands = sketch.node("Transpose", x), dequantized(sketch, random, dtype, (48, 48), axis)
    if operator == "Gemm":
        y = sketch.node("Gemm", *operands, floats(random, 48), transB=1)
    else:
        y = sketch.node("MatMul", *operands)
    assert_close(sketch.by_treadle(), sketch.by_reference())
    sketch.node("QuantizeLinear", sketch.node("Relu", y), scales(random), np.int8(-100))
    assert_same_steps(sketch.by_treadle(), sketch.by_reference())
    assert (sketch.steps() == ["quantize", "int8 linear + relu + quantize"]) == takes_integers


@pytest.mark.parametrize(("shape", "options"), WINDOWS)
@pytest.mark.parametrize("axis", [None, 0])
def test_qdq_convolutions(random, shape, options, axis):
    sketch = Sketch()
    images = sketch.input(images_for(random, np.uint8, shape))
    x = sketch.node("DequantizeLinear", images, scales(random), np.uint8(99))
    sums = integers(random, np.int32, shape[0], bound=9999)
    bias = sketch.node("DequantizeLinear", sums, scales(random, shape[0], around=1e-4), axis=0)
    y = sketch.node("Conv", x, dequantized(sketch, random, np.int8, shape, axis), bias, **options)
    sketch.node("QuantizeLinear", y, scales(random, around=0.1), np.uint8(128))
    assert_same_steps(sketch.by_treadle(), sketch.by_reference())
    assert (sketch.steps() == ["int8 conv + quantize"]) == ("group" not in options)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_a_table_with_one_scale_stays_in_bytes(random, axis):
    sketch = Sketch()
    table = dequantized(sketch, random, np.uint8, (30, 12), axis)
    sketch.node("Gather", table, sketch.input(random.integers(-30, 30, (2, 5)), [0, 1]))
    assert_equal(sketch.by_treadle(), sketch.by_reference())
    assert ("dequantize" in sketch.steps()) == (axis is None)


def test_equal_integers_with_other_scales_are_packed_apart(random):
    sketch = Sketch()
    x, weight = sketch.input(floats(random, 5, 32)), integers(random, np.int8, 32, 32)
    for _ in range(2):
        x = sketch.node("MatMul", x, sketch.node("DequantizeLinear", weight, scales(random)))
    assert_close(sketch.by_treadle(), sketch.by_reference())
    assert sketch.steps() == ["linear"] * 2


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("is_constant", [True, False])
def test_qlinear_products(random, dtype, is_constant):
    sketch = Sketch()
    a = sketch.input(integers(random, dtype, 3, 20, 300)), scales(random), integers(random, dtype)
    b = integers(random, np.int8, 300, 40), scales(random, 40), integers(random, np.int8, 40)
    y = scales(random, around=8), np.array(77, dtype)
    sketch.node("QLinearMatMul", *a, *given(sketch, is_constant, *b), *y)
    assert_same_steps(sketch.by_treadle(), sketch.by_reference())
    assert (sketch.steps() == ["int8 linear + quantize"]) == is_constant


@pytest.mark.parametrize(("shape", "options"), WINDOWS)
def test_qlinear_convolutions(random, shape, options):
    sketch = Sketch()
    x = sketch.input(images_for(random, np.uint8, shape)), scales(random), np.uint8(99)
    # ONNX Runtime's sums of u8 by u8 do not saturate.
    weight = integers(random, np.uint8, *shape), scales(random, shape[0]), np.uint8(131)
    bias = integers(random, np.int32, shape[0], bound=9999)
    sketch.node("QLinearConv", *x, *weight, np.float32(0.3), np.uint8(120), bias, **options)
    assert_same_steps(sketch.by_treadle(), sketch.by_runtime())
    assert (sketch.steps() == ["int8 conv + quantize"]) == ("group" not in options)


@pytest.mark.parametrize("dtype", BYTES)
def test_bytes_are_pooled_on_the_vector_kernels(random, dtype):
    sketch = Sketch()
    x = sketch.input(integers(random, dtype, 2, 8, 11, 9))
    sketch.node("MaxPool", x, kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1])
    assert_equal(sketch.by_treadle(), sketch.by_runtime())
    assert "pool" in sketch.steps()


def test_other_types_are_refused_at_load(random):
    sketch = Sketch()
    x = sketch.input(floats(random, 4))
    sketch.node("QuantizeLinear", x, scales(random), output_dtype=TensorProto.INT4)
    with pytest.raises(ValueError, match="QuantizeLinear with output_dtype = int4"):
        sketch.load()
    sketch = Sketch()
    x = sketch.input(integers(random, np.uint8, 4, 4), [0])
    sketch.node("MatMulInteger", x, integers(random, np.int8, 4, 4), np.int8(0))
    with pytest.raises(ValueError, match="a zero point has type s8, expected u8"):
        sketch.load()
