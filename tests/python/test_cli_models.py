"""`treadle run`, `treadle bench` and `treadle.report` on ONNX files."""

import errno
import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import treadle
from onnx_models import WEIGHT, dense_answer, dense_layer, lookup, model_of, node, rows, save, value
from support import assert_close, error, run_python
from treadle._bench import timing
from treadle._cli.main import main
from treadle._report import onnx_file

X, IDS = rows(2), np.array([5, 7])


@pytest.fixture(autouse=True)
def _files(monkeypatch, tmp_path):
    """Treadle takes 2 ms, and ONNX Runtime 3."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(timing, "alternate", lambda loops, _: [[0.002], [0.003]][: len(loops)])
    save(dense_layer(), tmp_path, "dense.onnx")
    save(lookup(), tmp_path, "lookup.onnx")
    np.save("x.npy", X)
    np.save("ids.npy", IDS)
    np.savez("both.npz", ids=IDS, x=X)


def failure(line):
    with pytest.raises(SystemExit) as ending:
        main(line.split())
    return ending.value.code


def bench(capsys, line):
    main(["bench", "--json", *line.split()])
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    "arrays", ["x.npy ids.npy", "ids=ids.npy x=x.npy", "ids=ids.npy --threads 1 x.npy", "both.npz"]
)
def test_run_prints_and_saves_the_outputs(arrays, capsys):
    main(f"run lookup.onnx {arrays} --output out.npz".split())
    with np.load("out.npz") as saved:
        assert list(saved) == ["sum", "found"]
        assert_close(saved["sum"], X + WEIGHT[IDS])
    printed = capsys.readouterr().out
    assert f"found: float32 [2, 96]\n  min {WEIGHT[IDS].min():.6g}, mean" in printed


def test_run_passes_its_options_on():
    main(["run", "dense.onnx", "x.npy", "-o", "exact.npy"])
    main(["run", "--quantize", "int8", "--fast-math", "dense.onnx", "x.npy", "-o", "rounded.npy"])
    assert_close(np.load("exact.npy"), dense_answer(X))
    assert 1e-4 < error(np.load("rounded.npy"), dense_answer(X)) < 0.03


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run absent.onnx", "absent.onnx: No such file"),
        ("run x.npy x.npy", "no ONNX model"),
        ("run lookup.onnx x.npy", "no array is given for input 'ids', int64 of shape [rows]"),
        ("run dense.onnx x.npy x.npy", "there are 2 inputs"),
        ("run dense.onnx z=x.npy", "there is no input 'z'; expected ['x']"),
        ("run dense.onnx x=x.npy x=x.npy", "'x' is given twice"),
        ("run dense.onnx ids.npy", "'x' has type int64, expected float32"),
        ("run dense.onnx x=both.npz", "holds 2 arrays"),
        ("run dense.onnx dense.onnx", "dense.onnx is no .npy or .npz file"),
        ("run dense.onnx short.npy", "cannot read short.npy"),
        ("run dense.onnx pickled.npy", "cannot read pickled.npy"),
        ("run dense.onnx x.npy -o out.txt", "ends in .npz or .npy"),
        ("run dense.onnx x.npy -o absent/out.npy", "cannot write absent/out.npy"),
        ("run lookup.onnx both.npz -o out.npy", "2 outputs"),
        ("bench absent.onnx", "absent.onnx: No such file"),
        ("bench dense.onnx --size batch=2", "no input has an axis 'batch'"),
        ("bench dense.onnx --size rows=2x3", "expected AXIS=N"),
        ("bench dense.onnx --size rows=999999999999999999", "cannot have the shape"),
        ("bench dense.onnx --shape z=2x96", "there is no input 'z'"),
        ("bench dense.onnx --shape x=2x5", "[rows, 96]. The made-up inputs were x [2, 5]"),
    ],
)
def test_mistakes_get_a_message(line, words):
    Path("short.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    np.save("pickled.npy", np.array([print]))
    assert words in failure(line)


@pytest.mark.parametrize("line", ["run dense.onnx --quick", "bench mb1ic8oc8 --quantize int8"])
def test_options_that_do_not_apply_are_refused(line, capsys):
    assert failure(line) == 2
    assert line.split()[2] in capsys.readouterr().err


def test_a_failed_save_leaves_the_old_file_and_no_other(monkeypatch):
    def fill_the_disk(stream, array):
        stream.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    before = {path: path.read_bytes() for path in Path().iterdir()}
    monkeypatch.setattr(np, "save", fill_the_disk)
    assert "cannot write both.npz: No space" in failure("run dense.onnx x.npy -o both.npz")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_names_from_the_file_stay_text(capsys, tmp_path):
    name = "../[bold]\x1b[2J"
    nodes = [node("Neg", ["a=b"], [name], name=name), node("Abs", ["a=b"], ["file"])]
    save(model_of(nodes, [value("a=b")], [value(name), value("file")]), tmp_path)
    for line in "run model.onnx a=b=x.npy -o out.npz", "bench model.onnx":
        main(line.split())
        printed = capsys.readouterr().out
        assert r"../[bold]\x1b[2J" in printed
        assert "\x1b" not in printed
    with zipfile.ZipFile("out.npz") as archive:
        assert archive.namelist() == ["..%2F%5Bbold%5D%1B%5B2J.npy", "file.npy"]


def test_a_refusal_keeps_its_lines(tmp_path):
    save(model_of([node("One", ["x"], ["z"]), node("Two", ["z"], ["y"])]), tmp_path)
    assert len(failure("bench model.onnx").splitlines()) == 3


def test_bench_checks_races_and_lists_steps(capsys):
    report = bench(capsys, "dense.onnx --size rows=40 --quantize int8 --threads 1")
    assert report["settings"] == {"quantize": "int8", "fast_math": False, "threads": 1}
    assert report["speedup"] == 1.5
    assert report["error"] < 1e-5 < report["rounding_error"] < 0.03
    assert [(step["label"], step["shape"]) for step in report["steps"]] == [("product", [40, 96])]


@pytest.mark.parametrize(
    ("options", "count"), [("", 1), ("--size rows=3", 3), ("--shape ids=4", 4), ("x.npy", 2)]
)
def test_made_up_inputs_agree_with_the_others(options, count, capsys):
    Path("lookup.onnx").rename("no_suffix")
    shapes = bench(capsys, f"no_suffix {options}")["input_shapes"]
    assert shapes == {"x": [count, 96], "ids": [count]}


def test_bench_fails_on_another_answer(monkeypatch):
    rival = onnx_file._onnxruntime
    monkeypatch.setattr(
        onnx_file, "_onnxruntime", lambda path, _, threads: rival(path, {"x": -X}, threads)
    )
    assert "differ from ONNX Runtime's" in failure("bench dense.onnx x.npy")


def test_random_answers_are_not_compared(capsys, tmp_path):
    save(model_of([node("RandomNormalLike", ["x"], ["y"])]), tmp_path)
    report = bench(capsys, "model.onnx")
    assert report["error"] is None
    assert "random" in report["remark"]


def test_report_takes_a_path_and_does_without_onnx_runtime(monkeypatch):
    assert "1.50x" in str(treadle.report("lookup.onnx", X, {"ids": [1, 2]}))
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    report = treadle.report(Path("dense.onnx"), (X,))
    assert (report.input_shapes, report.speedup, report.error) == ({"x": (2, 96)}, None, None)
    assert "pip install onnxruntime" in str(report)
    with pytest.raises(TypeError, match="no input 'z'"):
        treadle.report("dense.onnx", kwargs={"z": X})


def test_none_of_them_imports_pytorch_or_onnx():
    script = """
        import sys, treadle
        from treadle._cli.main import main
        from treadle._report import onnx_file

        onnx_file._TIMING_SECONDS = 0
        main(["run", "dense.onnx", "x.npy"])
        main(["bench", "dense.onnx"])
        assert treadle.report("dense.onnx").speedup > 0
        assert not {"torch", "onnx"} & sys.modules.keys()
    """
    assert "ONNX Runtime" in run_python(script)
