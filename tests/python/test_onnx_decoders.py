"""Decoders with past and present values, and ONNX Runtime's operators for them."""

import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import tokenizers
from onnx import TensorProto, helper

import treadle
from examples import generate_text
from onnx_models import model_of, node, save, value
from onnx_sketch import Sketch, assert_close, floats

HEADS, KEY_HEADS, SIZE, WORDS = 4, 2, 16, 50


@pytest.fixture
def random():
    return np.random.default_rng(19)


def angles(pairs, positions=400):
    turns = np.outer(np.arange(positions), 100.0 ** -np.linspace(0, 1, pairs))
    return np.cos(turns, dtype=np.float32), np.sin(turns, dtype=np.float32)


@pytest.mark.parametrize(
    ("fresh", "room", "pasts"),
    [
        (6, 0, [0, 0]),
        (1, 9, [9, 9]),
        (1, 200, [200, 130]),
        (3, 9, [9]),
        (1, 20, [7, 7]),
        (5, 8, [0]),
    ],
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_rotary": 1, "packs": True, "scale": 0.1},
        {"do_rotary": 1, "rotary_interleaved": 1, "local_window_size": 4},
        {"do_rotary": 1, "has_positions": True, "has_bias": True},
        {"softcap": 2.0},
    ],
)
def test_group_query_attention(random, fresh, room, pasts, options):
    options, sketch, batch, total = dict(options), Sketch(), len(pasts), max(pasts) + fresh
    parts = [floats(random, batch, fresh, heads * SIZE) for heads in (HEADS, KEY_HEADS, KEY_HEADS)]
    if options.pop("packs", False):
        parts = [np.concatenate(parts, -1), None, None]
    caches = [floats(random, batch, KEY_HEADS, room, SIZE) for _ in range(2)]
    lengths = np.array(pasts, np.int32) + fresh
    inputs = [x if x is None else sketch.input(x, [0, x.ndim - 2]) for x in (*parts, *caches)]
    inputs += [sketch.input(lengths - 1, [0]), sketch.input(np.int32(total))]
    inputs += angles(SIZE // 2) if "do_rotary" in options else [None, None]
    if options.pop("has_positions", False):
        inputs.append(sketch.input(np.arange(fresh) + np.array(pasts)[:, None] // 2))
    if options.pop("has_bias", False):
        inputs.append(sketch.input(floats(random, batch, 1, fresh, total)))
    sketch.fused(
        "GroupQueryAttention",
        *inputs,
        outputs=3,
        num_heads=HEADS,
        kv_num_heads=KEY_HEADS,
        **options,
    )
    assert_close(sketch.by_treadle(), sketch.by_runtime())


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [[3], [[4, 0, 9], [1, 2, 3]]])
@pytest.mark.parametrize("options", [{}, {"num_heads": HEADS, "rotary_embedding_dim": 8}])
def test_rotary_embedding(random, interleaved, positions, options):
    sketch = Sketch()
    x, places = sketch.input(floats(random, 2, 3, HEADS * SIZE)), sketch.input(np.array(positions))
    tables = angles(options.get("rotary_embedding_dim", SIZE) // 2)
    sketch.fused("RotaryEmbedding", x, places, *tables, interleaved=interleaved, **options)
    assert_close(sketch.by_treadle(), sketch.by_runtime())
    assert ("rotary" in sketch.steps()) == (not interleaved)


def decoder(random):
    """Two layers of attention, with the inputs that ONNX Runtime's model builder gives them."""
    width = HEADS * SIZE
    weights = {"table": floats(random, WORDS, width), "head": floats(random, width, WORDS)}
    weights |= dict(zip(("cos", "sin"), angles(SIZE // 2), strict=True))
    weights |= {"one": np.array(1), "axes": np.array([1])}
    nodes = [
        node("Gather", ["table", "input_ids"], ["x0"]),
        node("ReduceSum", ["attention_mask", "axes"], ["lengths"], keepdims=0),
        node("Sub", ["lengths", "one"], ["lasts"]),
        node("Cast", ["lasts"], ["seqlens"], to=TensorProto.INT32),
        node("Shape", ["attention_mask"], ["shape"]),
        node("Gather", ["shape", "one"], ["length"]),
        node("Cast", ["length"], ["total"], to=TensorProto.INT32),
    ]
    inputs = [
        value("input_ids", ["batch", "fresh"], TensorProto.INT64),
        value("attention_mask", ["batch", "total"], TensorProto.INT64),
    ]
    outputs = [value("logits", ["batch", "fresh", WORDS])]
    for i in range(2):
        pasts = [f"past_key_values.{i}.{part}" for part in ("key", "value")]
        presents = [f"present.{i}.{part}" for part in ("key", "value")]
        inputs += [value(name, ["batch", KEY_HEADS, "past", SIZE]) for name in pasts]
        outputs += [value(name, ["batch", KEY_HEADS, "total", SIZE]) for name in presents]
        weights[f"w{i}"] = floats(random, width, 2 * width, scale=0.2)
        nodes += [
            node("MatMul", [f"x{i}", f"w{i}"], [f"qkv{i}"]),
            node(
                "GroupQueryAttention",
                [f"qkv{i}", "", "", *pasts, "seqlens", "total", "cos", "sin"],
                [f"seen{i}", *presents],
                domain="com.microsoft",
                num_heads=HEADS,
                kv_num_heads=KEY_HEADS,
                do_rotary=1,
            ),
            node("Add", [f"x{i}", f"seen{i}"], [f"x{i + 1}"]),
        ]
    model = model_of([*nodes, node("MatMul", ["x2", "head"], ["logits"])], inputs, outputs, weights)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model.SerializeToString()


def step(model, rival, ids, pasts):
    """Checks it against ONNX Runtime, and returns the presents."""
    mask = np.ones((len(ids), pasts[0].shape[2] + len(ids[0])), np.int64)
    inputs = [np.array(ids), mask, *pasts]
    outputs = list(model(*inputs).values())
    names = [each.name for each in model.inputs]
    assert_close(outputs, rival.run(None, dict(zip(names, map(np.array, inputs), strict=True))))
    return outputs[1:]


def test_presents_grow_in_place_and_each_stays_right(random):
    file = decoder(random)
    both = treadle.load(file), onnxruntime.InferenceSession(file)
    history = [step(*both, [[1, 2, 3], [4, 5, 6]], [np.zeros((2, KEY_HEADS, 0, SIZE), "f")] * 4)]
    for token in range(140):
        history.append(step(*both, [[token % WORDS], [7]], history[-1]))
    assert len({presents[3].ctypes.data for presents in history}) <= 3
    with pytest.raises(ValueError, match="read-only"):
        history[-1][0][...] = 0

    kept = [np.array(each) for each in history[-1]]
    cropped = [each[:, :, :-2] for each in history[-1]]
    swapped = [each[::-1] for each in history[-1]]
    for pasts in history[-2], history[5], cropped, swapped, kept, history[-1], history[-1]:
        step(*both, [[9], [8]], step(*both, [[3], [4]], pasts))
    np.testing.assert_array_equal(history[-1], kept)


@pytest.mark.parametrize("is_attended_to", [False, True])
def test_only_what_attention_reads_is_a_cache(random, is_attended_to):
    parts = [floats(random, 1, 2, count, SIZE) for count in (5, 1)]
    reader = [
        node("Transpose", ["both"], ["keys"], perm=[0, 1, 3, 2]),
        node("MatMul", ["b", "keys"], ["y"]),
    ]
    nodes = [
        node("Concat", ["a", "b"], ["both"], axis=2),
        *(reader if is_attended_to else [node("Relu", ["both"], ["y"])]),
    ]
    inputs = [value(name, [1, 2, f"{name}_length", SIZE]) for name in "ab"]
    model = model_of(nodes, inputs, [value("both", None), value("y", None)])
    both = treadle.load(model.SerializeToString())(*parts)["both"]
    np.testing.assert_array_equal(both, np.concatenate(parts, 2))
    assert both.flags.writeable == both.flags.c_contiguous == (not is_attended_to)


def test_the_example_writes_the_runtimes_text_without_pytorch(random, tmp_path):
    path = save(decoder(random), tmp_path)
    words = tokenizers.models.WordLevel({f"w{i}": i for i in range(WORDS)}, "w0")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    rival, ids = onnxruntime.InferenceSession(path), [3, 14, 15]
    empty = {each.name: np.zeros((1, KEY_HEADS, 0, SIZE), "f") for each in rival.get_inputs()}
    for _ in range(10):
        given = {"input_ids": np.array([ids]), "attention_mask": np.ones((1, len(ids)), np.int64)}
        ids.append(int(rival.run(["logits"], empty | given)[0][0, -1].argmax()))

    script = "import runpy, sys; sys.modules['torch'] = None\n"
    script += "runpy.run_path(sys.argv.pop(1), {}, '__main__')"
    arguments = [generate_text.__file__, path, tmp_path / "tokenizer.json", "w3 w14 w15"]
    printed = subprocess.check_output([sys.executable, "-c", script, *arguments, "--tokens", "10"])
    assert printed.decode() == tokenizer.decode(ids) + "\n"
