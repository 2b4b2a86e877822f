"""ONNX Runtime's operators on weights that are quantised in blocks."""

import numpy as np
import pytest

from onnx_sketch import Sketch, assert_close, assert_equal, floats, integers, scales


@pytest.fixture
def random():
    return np.random.default_rng(19)


def packed(values, bits):
    """Along the last axis, the earliest in the lowest bits."""
    per_byte = 8 // bits
    padding = [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % per_byte)]
    parts = np.pad(values, padding).reshape(*values.shape[:-1], -1, per_byte)
    return (parts << np.arange(0, 8, bits)).sum(-1).astype(np.uint8)


class Layer:
    """A MatMulNBits, and the values that its weights stand for."""

    def __init__(self, random, depth, columns, block=32, bits=4, zero_points="packed"):
        blocks = -(-depth // block)
        steps = random.integers(0, 2**bits, (columns, blocks, block))
        factors = scales(random, columns, blocks) * random.choice(np.float32([-1, 1]), blocks)
        zeros = random.integers(0, 2**bits, (columns, blocks))
        stored = packed(zeros, bits)
        if zero_points is None:
            zeros, stored = np.full_like(zeros, 2 ** (bits - 1)), None
        elif zero_points == "float":
            zeros = stored = (zeros + floats(random, columns, blocks)).astype(np.float32)
        values = (steps - zeros[..., None]).astype(np.float32) * factors[..., None]
        self.values = values.reshape(columns, -1)[:, :depth]
        self.inputs = [packed(steps, bits), factors, stored, None, floats(random, columns)]
        self.attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block}

    def on(self, x, **attributes):
        sketch = Sketch()
        self.add_to(sketch, sketch.input(x, [0]), **attributes)
        return sketch

    def add_to(self, sketch, x, **attributes):
        return sketch.fused("MatMulNBits", x, *self.inputs, **self.attributes | attributes)

    def answer(self, x):
        return (x.astype(np.float64) @ self.values.T + self.inputs[-1]).astype(np.float32)


def rounded_in_blocks(x):
    blocks = np.pad(x, [(0, 0), (0, -x.shape[1] % 32)]).reshape(len(x), -1, 32)
    largest = np.abs(blocks).max(-1, keepdims=True)
    steps = np.rint(blocks * (np.float32(127 * (1 - 2**-20)) / largest))
    return (steps * (largest / 127)).reshape(len(x), -1)[:, : x.shape[1]]


@pytest.mark.parametrize("zero_points", [None, "packed", "float"])
@pytest.mark.parametrize(("bits", "block"), [(4, 16), (4, 32), (4, 128), (8, 32), (2, 32)])
def test_matmul_n_bits_gives_the_runtimes_answer(random, bits, block, zero_points):
    layer, x = Layer(random, 330, 43, block, bits, zero_points), floats(random, 2, 3, 330)
    sketch = layer.on(x)
    assert_close(sketch.by_treadle(), [layer.answer(x)])
    if zero_points != "float" or bits == 4:  # It has no others.
        assert_close(sketch.by_treadle(), sketch.by_runtime())
    stays_narrow = bits == 4 and block >= 32 and zero_points != "float"
    assert ("4-bit linear" in sketch.steps()) == stays_narrow


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize(
    ("depth", "columns", "block"),
    [(4304, 37, 32), (107 * 32, 70, 32), (4304, 19, 512), (107 * 64, 9, 64), (5, 1, 32)],
)
def test_ragged_blocks_in_any_batch(random, depth, columns, block, level):
    layer, x = Layer(random, depth, columns, block), floats(random, 30, depth)
    sketch = layer.on(x, accuracy_level=level)
    (whole,) = sketch.by_treadle(threads=1)
    assert_close([whole], [layer.answer(rounded_in_blocks(x) if level == 4 else x)])
    model = sketch.load(threads=3)
    for rows in (1, 2, 3, 4, 7, 30):
        assert_equal(model(x[-rows:]).values(), [whole[-rows:]])


@pytest.mark.parametrize("level", [0, 1, 2, 3, 4])
@pytest.mark.parametrize("quantize", [None, "int8", "int4"])
def test_the_input_is_rounded_only_if_the_file_or_the_user_asks(random, level, quantize):
    layer, x = Layer(random, 256, 128), floats(random, 3, 256)
    expected = layer.answer(rounded_in_blocks(x) if level == 4 or quantize else x)
    assert_close(layer.on(x, accuracy_level=level).by_treadle(quantize=quantize), [expected])


def test_rounded_rows_keep_to_themselves(random):
    layer, x = Layer(random, 96, 20), floats(random, 4, 96)
    x[1], x[2, 95], x[3, 0] = 0, np.nan, np.inf
    (y,) = layer.on(x, accuracy_level=4).by_treadle()
    assert_close([y[:1]], [layer.answer(rounded_in_blocks(x[:1]))])
    assert_equal([y[1]], [layer.inputs[-1]])
    assert np.isnan(y[2:]).all()


@pytest.mark.parametrize(
    ("join", "step"), [("Sub", "4-bit linear x2"), ("Mul", "4-bit gated linears")]
)
def test_neighbours_are_fused(random, join, step):
    sketch = Sketch()
    x = sketch.input(floats(random, 5, 64))
    both = sketch.node(join, *(Layer(random, 64, 96).add_to(sketch, x) for _ in range(2)))
    sketch.node("Relu", sketch.node("Add", Layer(random, 96, 64).add_to(sketch, both), x))
    assert_close(sketch.by_treadle(), sketch.by_runtime())
    assert {step, "4-bit linear + residual + relu"} <= set(sketch.steps())


@pytest.mark.parametrize("level", [0, 4])
def test_halves(random, level):
    layer, x = Layer(random, 100, 24), floats(random, 3, 100).astype(np.float16)
    for place in (1, 4):
        layer.inputs[place] = layer.inputs[place].astype(np.float16)
    (actual,), (expected,) = (
        layer.on(x, accuracy_level=level).by_treadle(),
        layer.on(x).by_runtime(),
    )
    bound = (2e-2 if level == 4 else 2e-3) * np.abs(expected).max()
    np.testing.assert_allclose(actual, expected, 0, bound, strict=True)


@pytest.mark.parametrize("computed", [0, 1, 2, 4, "nothing"])
def test_any_input_may_be_computed_or_constant(random, computed):
    layer, x, sketch = Layer(random, 80, 10), floats(random, 3, 80), Sketch()
    expected = layer.answer(x)
    if computed != "nothing":
        layer.inputs[computed] = sketch.input(layer.inputs[computed])
    layer.add_to(sketch, x)
    assert_close(sketch.by_treadle(), [expected])


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"bits": 3}, "bits is 3, expected 2, 4 or 8"),
        ({"block_size": 24}, "block_size is 24"),
        ({"block_size": 64}, r"B has shape \[10, 3, 16\], expected 10 rows of 64"),
        ({"N": 11}, "expected 11 rows"),
        ({"K": 0}, "K and N are 0 and 10"),
        ({"weight_prepacked": 1}, "packed for a GPU"),
        ({}, "g_idx is not supported"),
    ],
)
def test_what_is_refused(random, change, reason):
    layer, sketch = Layer(random, 80, 10), Sketch()
    if not change:
        layer.inputs[3] = np.zeros(80, np.int32)
    layer.add_to(sketch, sketch.input(floats(random, 3, 80)), **change)
    with pytest.raises(ValueError, match=reason):
        sketch.by_treadle()


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize(("bits", "shape"), [(4, (50, 80)), (8, (50, 96)), (4, (50, 3, 64))])
def test_gather_block_quantized(random, bits, shape, has_zero_points):
    lists = (*shape[:-1], -(-shape[-1] // 32))
    table = integers(random, np.uint8, *shape[:-1], shape[-1] * bits // 8)
    zero_points = packed(random.integers(0, 2**bits, lists), bits) if has_zero_points else None
    sketch = Sketch()
    indices = sketch.input(np.array([[0, 49, -1], [7, -50, 7]]), [0, 1])
    sketch.fused(
        "GatherBlockQuantized",
        *(table, indices, scales(random, *lists), zero_points),
        bits=bits,
        block_size=32,
        quantize_axis=len(shape) - 1,
    )
    (expected,) = sketch.by_runtime()
    assert_equal(sketch.by_treadle(), [expected])
    (outside,) = sketch.load()(np.array([[50, 7, -51]])).values()
    assert_equal([outside[0, 1]], [expected[1, 0]])
    assert not outside[0, ::2].any()
