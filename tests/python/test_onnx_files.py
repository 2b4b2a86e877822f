"""`treadle.load` on files that are odd or damaged, and calls that are wrong."""

import copy
import gzip
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto, helper

import treadle
from onnx_models import (
    FEATURES,
    WEIGHT,
    dense_answer,
    dense_layer,
    lookup,
    model_of,
    node,
    rows,
    save,
    value,
)
from support import assert_close, run_python

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 36864\n"
MOST_NESTING = 64


def load(model, **options):
    return treadle.load(model.SerializeToString(), **options)


def refusal(source):
    with pytest.raises(ValueError, match="cannot load") as caught:
        treadle.load(source.SerializeToString() if hasattr(source, "graph") else source)
    return str(caught.value)


def check_dense(model, count=3):
    assert_close(model(rows(count))["y"], dense_answer(rows(count)))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (LFS_POINTER, "Git LFS pointer"),
        (b"PK\x03\x04 and so on", "zip archive"),
        (gzip.compress(b"model"), "gzip"),
        (b"<!DOCTYPE html>", "web page"),
        (b'{"architectures": ["BertModel"]}', "no ONNX model"),
        (pickle.dumps({"weight": [1.0]}), "no ONNX model"),
        (b"\x89PNG\r\n\x1a\n", "no ONNX model"),
        (bytes(100), "no ONNX model"),
        (b"\x08" + b"\xff" * 11, "damaged"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_is_no_model_is_named(content, words, tmp_path):
    path = save(content, tmp_path)
    assert words in refusal(content)
    assert refusal(path).startswith(f"cannot load {path}: ")


def test_a_path_must_lead_to_a_regular_file(tmp_path):
    with pytest.raises(FileNotFoundError):
        treadle.load(tmp_path / "absent.onnx")
    os.mkfifo(tmp_path / "pipe.onnx")
    for path in tmp_path, tmp_path / "pipe.onnx":
        with pytest.raises(ValueError, match="no regular file"):
            treadle.load(path)


def test_a_file_is_refused_wherever_it_is_cut():
    model = model_of([node("Add", ["x", "w"], ["y"])], weights={"w": WEIGHT[0]})
    del model.opset_import[1:]
    whole = model.SerializeToString()
    for length in range(1, len(whole)):
        assert "cut short" in refusal(whole[:length])


def test_damaged_graphs_say_how():
    relu = node("Relu", ["x"], ["y"])
    assert 'nothing makes "z"' in refusal(model_of([node("Relu", ["z"], ["y"])]))
    assert 'two nodes make "y"' in refusal(model_of([relu, relu]))
    assert "cyclic" in refusal(model_of([node("Add", ["x", "y"], ["y"])]))
    assert "cyclic" in refusal(
        model_of([node("Add", ["x", "y"], ["z"]), node("Neg", ["z"], ["y"])])
    )
    for size in 2**40, FEATURES - 1, -1:
        model = dense_layer()
        model.graph.initializer[0].dims[0] = size
        assert 'in tensor "w"' in refusal(model)


@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("groups", [0, -1, 2**63 - 1])
def test_a_convolution_needs_a_possible_count_of_groups(operator, groups):
    nodes = [node(operator, ["x", "w"], ["y"], group=groups)]
    model = model_of(nodes, [value("x", (1, 1, 4))], weights={"w": np.ones((1, 1, 1), np.float32)})
    assert f"group is {groups}" in refusal(model)


def test_nodes_may_come_in_any_order():
    model = dense_layer()
    model.graph.node.reverse()
    check_dense(load(model))


def test_a_refusal_lists_all_that_is_missing():
    nodes = [
        node("StringSplit", ["x"], ["a"], name="first"),
        node("StringSplit", ["a"], ["b"]),
        node("Mystery", ["b"], ["c"], domain="local"),
        node("SequenceEmpty", [], ["y"]),
    ]
    message = refusal(model_of(nodes, [value("x", kind=TensorProto.STRING)]))
    for words in 'StringSplit: node "first" and 1 more', "local.Mystery", "SequenceEmpty":
        assert words in message
    assert 'the type string: input "x"' in message


def call(number, source="x", target="y"):
    return node(f"f{number}", [source], [target], domain="local")


def with_functions(bodies):
    """The model calls the first."""
    opsets = [helper.make_opsetid("", 20)]
    functions = [
        helper.make_function("local", f"f{number}", ["x"], ["y"], body, opsets)
        for number, body in enumerate(bodies)
    ]
    return model_of([call(0)], functions=functions)


def test_functions_may_not_call_themselves():
    assert "call themselves" in refusal(with_functions([[call(0)]]))
    assert "call themselves" in refusal(with_functions([[call(1)], [call(0)]]))


def test_functions_nest_up_to_a_limit():
    def nested(depth):
        calls = [[call(number)] for number in range(1, depth)]
        return with_functions([*calls, [node("Neg", ["x"], ["y"])]])

    assert_close(load(nested(MOST_NESTING))(rows(2))["y"], -rows(2))
    assert f"nest over {MOST_NESTING} deep" in refusal(nested(MOST_NESTING + 1))


def test_functions_cannot_multiply_a_small_file_without_bound():
    doubling = [[call(number, "x", "z"), call(number, "z", "y")] for number in range(1, 50)]
    model = with_functions([*doubling, []])
    model.functions[-1].output[0] = "x"
    assert "over 1000000 nodes" in refusal(model)
    model.functions[-1].attribute_proto.append(helper.make_attribute("long", "a" * 2**20))
    assert "over 512 MiB" in refusal(model)


def test_graphs_nest_up_to_a_limit():
    def field(number, content):  # The onnx package itself refuses such depths.
        size, length = b"", len(content)
        while length >= 128:
            size, length = size + bytes([length % 128 + 128]), length // 128
        return bytes([8 * number + 2]) + size + bytes([length]) + content

    def nested(depth):
        plain = helper.make_graph([node("Neg", ["x"], ["y"])], "", [], [value("y")])
        graph = plain.SerializeToString()
        for _ in range(depth - 1):
            choice = node("If", ["flag"], ["y"], else_branch=plain).SerializeToString()
            choice += field(5, field(1, b"then_branch") + field(6, graph))
            graph = field(1, choice) + field(12, value("y").SerializeToString())
        outer = model_of([], [value("x"), value("flag", [], TensorProto.BOOL)])
        graph += b"".join(field(11, each.SerializeToString()) for each in outer.graph.input)
        outer.ClearField("graph")
        return outer.SerializeToString() + field(7, graph)

    assert_close(treadle.load(nested(MOST_NESTING))(rows(2), True)["y"], -rows(2))
    for depth in MOST_NESTING + 1, 1000:
        assert f"nest over {MOST_NESTING} deep" in refusal(nested(depth))


def with_external_weight(location, **entries):
    model = dense_layer()
    weight = model.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    for key, entry in {"location": location, **entries}.items():
        weight.external_data.add(key=key, value=str(entry))
    return model


@pytest.fixture
def folder(tmp_path):
    """For a model. Beside it lie valid weights, one in a folder whose name starts alike."""
    for name in "model", "model2":
        (tmp_path / name).mkdir()
    for name in "outside.bin", "model2/w.bin":
        WEIGHT.tofile(tmp_path / name)
    return tmp_path / "model"


def test_external_data_is_read_from_the_models_folder(folder, monkeypatch):
    (folder / "data").mkdir()
    (folder / "data/w.bin").write_bytes(b"odd" + WEIGHT.tobytes() + b"more")
    model = with_external_weight("data/w.bin", offset=3, length=WEIGHT.nbytes)
    check_dense(treadle.load(save(model, folder)))
    monkeypatch.chdir(folder)
    check_dense(treadle.load("model.onnx"))
    assert "takes the model's path" in refusal(model)


def test_external_data_cannot_lie_outside(folder):
    outside = folder.parent / "outside.bin"
    (folder / "link.bin").symlink_to(outside)
    (folder / "up").symlink_to(folder.parent)
    names = "../outside.bin", "../model2/w.bin", "../absent", outside, "link.bin", "up/outside.bin"
    for location in *names, "absent/../../outside.bin", "w\0.bin":
        path = save(with_external_weight(location), folder)
        assert "outside the model's folder" in refusal(path)


def test_the_links_of_a_hugging_face_cache_work(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots/0123/onnx"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    save(with_external_weight("model.onnx_data"), blobs, "aa")
    WEIGHT.tofile(blobs / "bb")
    (snapshot / "model.onnx").symlink_to("../../../blobs/aa")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/bb")
    check_dense(treadle.load(snapshot / "model.onnx"))


def test_external_data_that_is_missing_or_short_is_named(folder):
    path = save(with_external_weight("w.bin"), folder)
    assert "w.bin: No such file" in refusal(path)
    for content, words in (WEIGHT.tobytes()[:-1], "cut short"), (LFS_POINTER, "a Git LFS pointer"):
        (folder / "w.bin").write_bytes(content)
        assert f"w.bin is {words}" in refusal(path)
    WEIGHT.tofile(folder / "w.bin")
    for entries, words in [
        ({"offset": 1}, "cut short"),
        ({"offset": 2**63 - 1}, "cut short"),
        ({"offset": -4}, "expected a number"),
        ({"offset": 2**64}, "expected a number"),
        ({"length": 4}, "damaged"),
    ]:
        assert words in refusal(save(with_external_weight("w.bin", **entries), folder))


def late_reader():
    """Only the branch that is taken second reads the weight unpacked, after it has been freed."""
    then = helper.make_graph([node("Add", ["p", "w"], ["a"])], "", [], [value("a")])
    otherwise = helper.make_graph([node("Relu", ["p"], ["b"])], "", [], [value("b")])
    choice = node("If", ["flag"], ["y"], then_branch=then, else_branch=otherwise)
    inputs = [value("x"), value("flag", [], TensorProto.BOOL)]
    return model_of([node("MatMul", ["x", "w"], ["p"]), choice], inputs, weights={"w": WEIGHT})


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_file_may_be_deleted_or_replaced_after_loading(is_replaced, tmp_path):
    path = save(late_reader(), tmp_path)
    model = treadle.load(path)
    if is_replaced:
        save(b"another", tmp_path, "new").replace(path)
    else:
        path.unlink()
    assert_close(model(rows(1), True)["y"], rows(1) @ WEIGHT + WEIGHT)


def test_a_weight_that_loading_does_not_pack_is_read_all_the_same(tmp_path):
    weight = np.random.default_rng(0).random((1200, 1000), np.float32)  # In three pieces.
    path = save(
        model_of([node("Add", ["x", "w"], ["y"])], [value("x", None)], weights={"w": weight}),
        tmp_path,
    )
    model = treadle.load(path)
    path.write_bytes(b"")
    assert_close(model(weight)["y"], 2 * weight)


@pytest.mark.parametrize("is_emptied", [False, True])
def test_a_file_that_is_overwritten_gives_no_wrong_answer(is_emptied, tmp_path):
    paths = save(dense_layer(), tmp_path), save(late_reader(), tmp_path, "late.onnx")
    for path in paths:
        os.utime(path, (0, 0))  # The clock may not tick before the next write.
    plain, late = map(treadle.load, paths)
    for path in paths:
        path.write_bytes(bytes(0 if is_emptied else path.stat().st_size))
    check_dense(plain, 70)
    with pytest.raises(ValueError, match="has been overwritten"):
        late(rows(1), True)
    assert_close(late(rows(1), False)["y"], dense_answer(rows(1)))


def test_bytes_may_change_after_loading():
    content = bytearray(dense_layer().SerializeToString())
    model = treadle.load(content)
    content[:] = bytes(len(content))
    check_dense(model)


@pytest.mark.parametrize(
    ("name", "shown"),
    [(b"\xff\xfeab", r"\xff\xfeab"), (b"\x1b[2J", r"\x1b[2J"), (b"a\0\xc2\x9b", r"a\x00\x9b")],
)
def test_errors_show_any_name_as_text(name, shown):
    def renamed(model):
        return model.SerializeToString().replace(b"NAME", name)

    assert f"the operator {shown}:" in refusal(renamed(model_of([node("NAME", ["x"], ["y"])])))
    gather = node("Gather", ["w", "NAME"], ["y"], name="NAME")
    inputs = [value("NAME", ["NAME"], TensorProto.INT64)]
    model = treadle.load(renamed(model_of([gather], inputs, weights={"w": WEIGHT})))
    assert_close(model(**{model.inputs[0].name: [5]})["y"], WEIGHT[[5]])
    for ids in [[1]], [FEATURES]:
        with pytest.raises(ValueError, match=r"shape|index") as caught:
            model(ids)
        assert shown in str(caught.value)


def test_a_path_need_not_be_utf8(tmp_path):
    check_dense(treadle.load(save(dense_layer(), tmp_path, os.fsdecode(b"\xff.onnx"))))
    assert r"\xfe.onnx" in refusal(save(b"", tmp_path, os.fsdecode(b"\xfe.onnx")))


def test_a_wrong_input_names_itself_and_spoils_no_later_call():
    model, x, ids = load(lookup()), rows(2), np.array([4, -1])
    for arrays, named, kind, words in [
        ((x,), {}, TypeError, "'ids' is missing"),
        ((x, ids, ids), {}, TypeError, "there are 3 inputs"),
        ((x,), {"id": ids}, TypeError, r"no input 'id'; expected \['x', 'ids'\]"),
        ((x, ids), {"x": x}, TypeError, "'x' is given twice"),
        ((x.astype(float), ids), {}, TypeError, "'x' has type float64, expected float32"),
        ((x, [0.5, 1]), {}, TypeError, "'ids' has type float64, expected int64"),
        ((x, None), {}, TypeError, "'ids' has type object"),
        ((x[:, :5], ids), {}, ValueError, r'"x" has shape \[2, 5\], expected \[rows, 96\]'),
        ((x, ids[None]), {}, ValueError, r'"ids" has shape \[1, 2\], expected \[rows\]'),
        ((x, [0, 1, 2]), {}, ValueError, 'Add node "sum"'),
        ((x, [0, FEATURES]), {}, ValueError, "index"),
    ]:
        with pytest.raises(kind, match=words):
            model(*arrays, **named)
        assert_close(model(ids=ids, x=x)["sum"], x + WEIGHT[ids])


def test_inputs_may_have_any_layout():
    model, x = load(dense_layer()), rows(4)
    unaligned = np.frombuffer(b"." + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    for view in np.asfortranarray(x), x[::-2], np.broadcast_to(x[0], x.shape), unaligned, x[:0]:
        assert_close(model(view)["y"], dense_answer(view))


def test_threads_share_a_model_and_keep_their_answers():
    model, counts = load(dense_layer()), [1 + call % 7 for call in range(100)]
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda count: model(rows(count))["y"], counts))
    for count, answer in zip(counts, answers, strict=True):
        assert_close(answer, dense_answer(rows(count)))


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it takes two CPUs")
def test_the_default_threads_follow_the_affinity_and_openmp(tmp_path):
    script = f"""
        import os, numpy, treadle

        def threads_after(**options):
            model = treadle.load({str(save(dense_layer(), tmp_path))!r}, **options)
            model(numpy.ones((4096, {FEATURES}), numpy.float32))
            return len(os.listdir("/proc/self/task"))

        if os.environ["OMP_NUM_THREADS"] != "1":
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(threads_after(), threads_after(threads=3))
    """
    for count in "1", "2":
        assert run_python(script, OMP_NUM_THREADS=count, OPENBLAS_NUM_THREADS="1") == "1 3\n"


def test_a_model_copies_as_itself_and_does_not_pickle():
    model = load(dense_layer())
    assert copy.copy(model) is copy.deepcopy([model])[0] is model
    with pytest.raises(TypeError, match=r"cannot be pickled.*treadle\.load"):
        pickle.dumps(model)
