"""Attention, Einsum, and the operators that ONNX Runtime's optimisers write."""

import numpy as np
import pytest

from onnx_sketch import Sketch, assert_close, assert_same_steps, floats, integers, scales

BATCH, LENGTH, HEADS, SIZE, PAST = 2, 7, 4, 8, 3
WIDTH = HEADS * SIZE


@pytest.fixture
def random():
    return np.random.default_rng(18)


def padding_mask(random, kind, keys):
    if kind in ("keys", "pairs"):
        flags = random.integers(0, 2, (BATCH, keys) if kind == "keys" else (BATCH, LENGTH, keys))
        flags[..., 0] = 1
        return flags.astype(np.int32)
    return np.array([keys, 4] + ([2, 1] if kind == "ends and starts" else []), np.int32)


@pytest.mark.parametrize(
    ("options", "extra"),
    [
        ({"is_causal": 1}, None),
        ({"is_causal": 1, "left_window_size": 2}, "past"),
        ({"is_causal": 1}, "lengths"),
        ({"left_window_size": 1, "right_window_size": 2, "scale": 0.1}, "mask"),
        ({"softcap": 2.0}, "mask"),
    ],
)
def test_attention_serves_every_length(random, options, extra):
    def inputs_for(length):
        inputs = [floats(random, BATCH, length, width) for width in (WIDTH, WIDTH // 2, WIDTH // 2)]
        if extra == "mask":
            return [
                *inputs,
                (random.random((length, length)) < 0.7) * (np.arange(length) > 0)[:, None],
            ]
        if extra == "past":
            return [*inputs, None, *(floats(random, BATCH, 2, length - 2, SIZE) for _ in range(2))]
        return [*inputs, None, None, None, np.array([length, 3])] if extra else inputs

    sketch = Sketch(opset=25)
    free_axes = {1: [], 2: [0, 1], 3: [1], 4: [2]}
    names = [x if x is None else sketch.input(x, free_axes[x.ndim]) for x in inputs_for(LENGTH)]
    sketch.node("Attention", *names, q_num_heads=HEADS, kv_num_heads=2, **options)
    model = sketch.load()
    for length in (LENGTH, 70, 3):
        sketch.feeds = {name: x for name, x in zip(names, inputs_for(length), strict=True) if name}
        assert_close(model(**sketch.feeds).values(), sketch.by_reference())
    assert ("attention" in sketch.steps()) == ("softcap" not in options)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("turned", [4, SIZE])
def test_rotary_embedding(random, interleaved, turned):
    sketch = Sketch()
    x = sketch.input(floats(random, BATCH, LENGTH, WIDTH), [0, 1])
    caches = floats(random, 20, turned // 2), floats(random, 20, turned // 2)
    positions = sketch.input(random.integers(0, 20, (BATCH, LENGTH)), [0, 1])
    options = {"interleaved": interleaved, "num_heads": HEADS, "rotary_embedding_dim": turned}
    sketch.node("RotaryEmbedding", x, *caches, positions, **options)
    assert_close(sketch.by_treadle(), sketch.by_reference())


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij, ...jk", [(2, 1, 4, 5), (3, 5, 6)]),
        ("ab,bc,cd->da", [(2, 3), (3, 4), (4, 5)]),
        ("ij,ij,ij->j", [(2, 3), (1, 3), (2, 3)]),
        ("iji,jk->ki", [(3, 4, 3), (4, 5)]),
        ("iii", [(3, 3, 3)]),
        ("ba,C", [(2, 3), (4,)]),
        ("a...b,bc->c...", [(2, 3, 4, 5), (5, 6)]),
        (",i->i", [(), (3,)]),
    ],
)
def test_einsum(random, equation, shapes):
    sketch = Sketch()
    operands = [np.asarray(random.standard_normal(shape), np.float32) for shape in shapes]
    sketch.node("Einsum", *map(sketch.input, operands), equation=equation)
    assert_close(sketch.by_treadle(), [np.asarray(np.einsum(equation, *operands))])


def test_einsum_packs_a_weight(random):
    sketch = Sketch()
    x = sketch.input(floats(random, 2, 5, 4, 8), [0, 1])
    sketch.node("Einsum", x, floats(random, 4, 8, 16), equation="bthd,hdo->bto")
    assert_close(sketch.by_treadle(), sketch.by_reference())
    assert sketch.steps() == ["linear"]


@pytest.mark.parametrize("mask", [None, "ends", "ends and starts", "keys", "pairs"])
@pytest.mark.parametrize("variant", ["plain", "causal", "past", "bias"])
def test_fused_attention(random, mask, variant):
    sketch = Sketch()
    has_past = variant == "past"
    value_width = WIDTH // 2 if variant == "bias" else WIDTH
    columns = 2 * WIDTH + value_width
    sketch.fused(
        "Attention",
        sketch.input(floats(random, BATCH, LENGTH, 24), [0, 1]),
        floats(random, 24, columns, scale=0.2),
        floats(random, columns),
        mask and sketch.input(padding_mask(random, mask, LENGTH + PAST * has_past), [0, 1, 2]),
        sketch.input(floats(random, 2, BATCH, HEADS, PAST, SIZE), [1, 3]) if has_past else None,
        floats(random, 1, HEADS, LENGTH, LENGTH) if variant == "bias" else None,
        outputs=1 + has_past,
        num_heads=HEADS,
        qkv_hidden_sizes=[WIDTH, WIDTH, value_width],
        unidirectional=int(variant in ("causal", "past")),
        mask_filter_value=-3.0,  # So mild that it shows in the result.
    )
    assert_close(sketch.by_treadle(), sketch.by_runtime())
    assert {"linear", "attention"} <= set(sketch.steps())


@pytest.mark.parametrize("mask", [None, "ends", "keys", "pairs"])
@pytest.mark.parametrize("variant", ["cross", "heads", "causal", "past"])
def test_multi_head_attention(random, mask, variant):
    sketch = Sketch()
    has_past = variant == "past"
    fresh = 9 if variant in ("cross", "heads") else LENGTH
    keys = fresh + PAST * has_past
    shape = (BATCH, HEADS, fresh, SIZE) if variant == "heads" else (BATCH, fresh, WIDTH)
    past = [floats(random, BATCH, HEADS, PAST, SIZE) for _ in range(2 * has_past)]
    sketch.fused(
        "MultiHeadAttention",
        sketch.input(floats(random, BATCH, LENGTH, WIDTH)),
        *(sketch.input(floats(random, *shape)) for _ in range(2)),
        floats(random, 3 * WIDTH),
        mask and sketch.input(padding_mask(random, mask, keys)),
        floats(random, BATCH, 1, LENGTH, keys),
        *map(sketch.input, past),
        outputs=1 + len(past),
        num_heads=HEADS,
        scale=0.2,
        unidirectional=int(variant in ("causal", "past")),
    )
    assert_close(sketch.by_treadle(), sketch.by_runtime())
    assert "attention" in sketch.steps()


@pytest.mark.parametrize("kind", ["", "Simplified"])
@pytest.mark.parametrize("skip_shape", [(BATCH, LENGTH, WIDTH), (LENGTH, WIDTH)])
def test_skip_layer_norm(random, kind, skip_shape):
    sketch = Sketch()
    x, skip = floats(random, BATCH, LENGTH, WIDTH), floats(random, *skip_shape)
    sketch.fused(
        f"Skip{kind}LayerNormalization",
        *map(sketch.input, (x, skip)),
        *floats(random, 2 if kind else 3, WIDTH),
        outputs=[True, False, False, True],
        epsilon=0.1,
    )
    assert_close(sketch.by_treadle(), sketch.by_runtime())


@pytest.mark.parametrize("is_full", [True, False])
def test_embed_layer_norm(random, is_full):
    sketch = Sketch()
    words, segments, positions = (
        sketch.input(random.integers(0, count, (BATCH, LENGTH), np.int32)) for count in (30, 2, 12)
    )
    mask = sketch.input((np.arange(LENGTH) < np.array([[LENGTH], [4]])).astype(np.int32))
    tables = [floats(random, count, WIDTH) for count in (30, 12, 2)]
    norm = floats(random, 2, WIDTH)
    if is_full:
        inputs = words, segments, *tables, *norm, mask, positions
    else:
        inputs = words, None, *tables[:2], None, *norm
    sketch.fused("EmbedLayerNormalization", *inputs, outputs=3)
    assert_close(sketch.by_treadle(), sketch.by_runtime())


@pytest.mark.parametrize(
    ("operator", "shapes", "options"),
    [
        ("Gelu", [(5, 9)], {}),
        ("BiasGelu", [(5, 9), (9,)], {}),
        ("FastGelu", [(5, 9)], {}),
        ("FastGelu", [(5, 9), (9,)], {}),
        ("QuickGelu", [(5, 9)], {}),
        ("QuickGelu", [(5, 9)], {"alpha": 1.0}),
        ("FusedMatMul", [(2, 5, 4), (6, 5)], {"transA": 1, "transB": 1, "alpha": 0.3}),
        ("FusedMatMul", [(4, 2, 3, 5), (5, 2, 3, 6)], {"transBatchA": 1, "transBatchB": 1}),
        ("FusedMatMul", [(5, 2, 4), (2, 5, 6)], {"transBatchA": 1, "transA": 1}),
        ("FusedGemm", [(4, 5), (6, 5), (6,)], {"transB": 1, "beta": 2.0, "activation": "Tanh"}),
        ("FusedGemm", [(4, 5), (5, 6)], {"activation": "LeakyRelu", "activation_alpha": 0.2}),
        ("FusedConv", [(1, 3, 6, 6), (4, 3, 3, 3), (4,), (1, 4, 4, 4)], {"activation": "Relu"}),
        ("FusedConv", [(1, 3, 6, 6), (4, 3, 1, 1)], {"activation": "Sigmoid", "strides": [2, 2]}),
        *(
            ("FusedConv", [(1, 3, 6), (4, 3, 3)], {"activation": name, "activation_params": values})
            for name, values in [("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.3, 0.4])]
        ),
    ],
)
def test_fused_floats(random, operator, shapes, options):
    sketch = Sketch()
    x, *weights = (floats(random, *shape) for shape in shapes)
    sketch.fused(operator, sketch.input(x), *weights, **options)
    assert_close(sketch.by_treadle(), sketch.by_runtime())


def small_weights(random, *shape):
    """ONNX Runtime's sums saturate on larger ones, on some CPUs."""
    return integers(random, np.int8, *shape, bound=60)


@pytest.mark.parametrize("columns", [(), (96,)])
@pytest.mark.parametrize(
    "operator", ["DynamicQuantizeMatMul", "MatMulIntegerToFloat", "QAttention"]
)
def test_fused_integer_products(random, operator, columns):
    sketch = Sketch()
    weight, bias = small_weights(random, 40, 96), floats(random, 96)
    scale = scales(random, *columns, around=0.002)
    zero_point = integers(random, np.int8, *columns, bound=3)
    x = floats(random, BATCH, LENGTH, 40)
    if operator == "DynamicQuantizeMatMul":
        sketch.fused(operator, sketch.input(x), weight, scale, zero_point, bias)
    else:
        x, x_scale, x_zero = sketch.node("DynamicQuantizeLinear", sketch.input(x), outputs=3)
    if operator == "MatMulIntegerToFloat":
        sketch.fused(operator, x, weight, x_scale, scale, x_zero, zero_point, bias)
    elif operator == "QAttention":
        ends = sketch.input(padding_mask(random, "ends", LENGTH))
        sketch.fused(
            operator, x, weight, bias, x_scale, scale, ends, x_zero, zero_point, num_heads=4
        )
    assert_close(sketch.by_treadle(), sketch.by_runtime())
    assert sketch.steps()[:2] == ["range + quantize", "int8 linear"]


@pytest.mark.parametrize("rounds", [True, False])
@pytest.mark.parametrize("bias_shape", [(24,), (30, 1)])
def test_qgemm(random, rounds, bias_shape):
    sketch = Sketch()
    a = sketch.input(integers(random, np.uint8, 40, 30)), scales(random), np.uint8(120)
    b = small_weights(random, 24, 40), scales(random, 24), np.zeros(24, np.int8)
    bias = integers(random, np.int32, *bias_shape, bound=9999)
    y = (np.float32(0.1), np.uint8(128)) if rounds else ()
    sketch.fused("QGemm", *a, *b, bias, *y, transA=1, transB=1, alpha=0.5)
    (assert_same_steps if rounds else assert_close)(sketch.by_treadle(), sketch.by_runtime())
    assert any(step.startswith("int8 linear") for step in sketch.steps())


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("operator", "options", "output_scale"),
    [
        ("Add", {}, 0.04),
        ("Mul", {}, 0.05),
        ("Concat", {"axis": 1}, 0.03),
        ("Sigmoid", {}, 0.008),
        ("LeakyRelu", {"alpha": 0.3}, 0.02),
        ("Softmax", {"axis": 1, "opset": 13}, 1 / 256),
        ("Softmax", {"axis": 2, "opset": 11}, 1 / 256),
        ("GlobalAveragePool", {"channels_last": 0}, 0.01),
        ("GlobalAveragePool", {"channels_last": 1}, 0.01),
        ("AveragePool", {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1]}, 0.02),
        ("AveragePool", {"kernel_shape": [2, 2], "strides": [2, 1], "channels_last": 1}, 0.02),
    ],
)
def test_qlinear_operators(random, dtype, operator, options, output_scale):
    sketch = Sketch()
    middle = np.iinfo(dtype).min + 128
    a, b = (
        (sketch.input(integers(random, dtype, 3, 6, 5, 4)), scales(random), dtype(middle + offset))
        for offset in (-9, 5)
    )
    y = np.float32(output_scale), dtype(middle - (128 if operator == "Softmax" else 3))
    inputs = {"Add": a + b + y, "Mul": a + b + y, "Concat": y + a + b}.get(operator, a + y)
    sketch.fused(f"QLinear{operator}", *inputs, **options)
    assert_same_steps(sketch.by_treadle(), sketch.by_runtime())


def test_conversions_in_the_runtimes_domain(random):
    sketch = Sketch()
    lists = scales(random, 9, around=1e-4), integers(random, np.int16, 9)
    rounded = sketch.fused("QuantizeLinear", sketch.input(floats(random, 5, 9)), *lists, axis=1)
    sketch.fused("DequantizeLinear", rounded, *lists, axis=1)
    assert_close(sketch.by_treadle(), sketch.by_runtime())


@pytest.mark.parametrize(
    ("operator", "shapes", "options", "message"),
    [
        ("Attention", [(1, 2, 8), (8, 24)], {"num_heads": 2, "do_rotary": 1}, "do_rotary = 1"),
        ("MultiHeadAttention", [(1, 2, 2, 3, 4)], {"num_heads": 2}, "packed queries"),
        ("MultiHeadAttention", [(1, 2, 8)] * 3, {"num_heads": 2, "outputs": 4}, "output 3"),
        ("FusedGemm", [(2, 2), (2, 2)], {"activation": "Selu"}, "activation = Selu"),
    ],
)
def test_other_options_are_refused_at_load(random, operator, shapes, options, message):
    sketch = Sketch()
    sketch.fused(operator, *(sketch.input(floats(random, *s), [0]) for s in shapes), **options)
    with pytest.raises(ValueError, match=message):
        sketch.load()


@pytest.mark.parametrize(("parts", "length", "step"), [(1, 20, 5), (1, 400, 160), (2, 7, 9)])
def test_stft(random, parts, length, step):
    sketch, window = Sketch(), floats(random, length)
    name = sketch.input(floats(random, BATCH, 1000, parts), [1])
    sketch.node("STFT", name, np.array(step), window, onesided=int(parts == 1))
    model = sketch.load(quantize="int8")  # Which must leave it alone.
    for samples in (1000, length):
        signal = floats(random, BATCH, samples, parts)
        values = signal @ np.array([1, 1j][:parts])
        frames = np.lib.stride_tricks.sliding_window_view(values, length, 1)[:, ::step] * window
        spectra = np.fft.rfft(frames) if parts == 1 else np.fft.fft(frames)
        expected = np.stack([spectra.real, spectra.imag], -1).astype(np.float32)
        assert_close(model(signal).values(), [expected])


@pytest.mark.parametrize("channels", [(), (4 * SIZE,)])
def test_a_quantized_lstm(random, channels):
    x, bias = floats(random, LENGTH, BATCH, WIDTH), floats(random, 2, 8 * SIZE)
    weights = [integers(random, np.int8, 2, depth, 4 * SIZE, bound=60) for depth in (WIDTH, SIZE)]
    steps = [scales(random, 2, *channels, around=0.005) for _ in weights]
    zeros = np.zeros((2, *channels), np.int8)
    options = {"outputs": 3, "hidden_size": SIZE, "direction": "bidirectional"}
    in_bytes, in_float = Sketch(), Sketch()
    rest = [bias, None, None, None, None, steps[0], zeros, steps[1], zeros]
    in_bytes.fused("DynamicQuantizeLSTM", in_bytes.input(x), *weights, *rest, **options)
    widened = [w.swapaxes(1, 2) * s.reshape(2, -1, 1) for w, s in zip(weights, steps, strict=True)]
    in_float.node("LSTM", in_float.input(x), *widened, bias, **options)

    results = in_bytes.by_treadle()
    assert_close(results, in_float.by_runtime())
    for actual, with_rounded_activations in zip(results, in_bytes.by_runtime(), strict=True):
        np.testing.assert_allclose(actual, with_rounded_activations, atol=0.03)
