"""The model suites' parts that need none of the rivals installed."""

import sys

import pytest
import torch

from bench import chart
from bench.models import in_runtimes, onnx_files, problems, zoo
from bench.rivals import Rivals
from bench.session import Session
from treadle._bench.errors import CannotRunError, refusing


def test_a_filter_chooses_a_model_or_one_size_of_it():
    def shapes(text):
        session = Session(Rivals({}, {}), [1], 0, filters=[text])
        return [problem.shape for problem in problems.chosen(session)]

    assert shapes("resnet50") == ["mb1ih224", "mb8ih224"]
    assert shapes("resnet50/mb8") == ["mb8ih224"]


def test_an_lstms_arithmetic_is_counted():
    workload = zoo.load(*problems.parse('mb2t3n"tts_angular"'))
    weights = sum(each.numel() for each in workload.model.parameters() if each.ndim == 2)
    assert workload.flops == 2 * 2 * 3 * weights


def test_an_export_is_kept_until_the_weights_change_and_never_half_written(tmp_path, monkeypatch):
    def export(workload, path):
        path.write_text("half")
        if problem := next(outcomes):
            raise problem

    outcomes = iter([RuntimeError("no\nsuch operator"), None, None])
    monkeypatch.setattr(onnx_files, "CACHE", tmp_path)
    monkeypatch.setattr(onnx_files, "_export", export)
    workload = zoo.Workload("tiny", torch.nn.Linear(2, 2), {})

    def exported():
        return onnx_files.in_form(workload, onnx_files.STANDARD)

    with pytest.raises(CannotRunError, match="no such operator"), refusing():
        exported()
    first = exported()
    assert exported() == first
    workload.model.reset_parameters()
    assert exported() != first
    assert not list(outcomes)


def test_openvino_is_imported_without_its_telemetry(tmp_path, monkeypatch):
    (tmp_path / "openvino" / "tools").mkdir(parents=True)
    for name in "openvino/tools/ovc.py", "openvino_telemetry.py":
        (tmp_path / name).write_text("raise SystemExit('it reports')")
    (tmp_path / "openvino" / "__init__.py").write_text(
        "try:\n from openvino.tools.ovc import convert_model\nexcept ImportError:\n alone = True"
    )
    monkeypatch.syspath_prepend(tmp_path)
    try:
        assert in_runtimes.import_openvino().alone
    finally:
        for name in [name for name in sys.modules if name.startswith("openvino")]:
            del sys.modules[name]


def test_the_chart_takes_the_fastest_rival_as_one_and_hides_none():
    rivals = {
        "PyTorch": {"ratio": 3.0, "error": 0.3},
        "ONNX Runtime, static": {"ratio": None, "excuse": "cannot run"},
        "OpenVINO": {"ratio": 0.75, "error": 0.2},
        "Fastest rival": {"ratio": 0.75},
    }
    assert chart.points({"rivals": rivals, "error": 0.1}) == {
        "Treadle int8": (0.1, 0.75),
        "OpenVINO": (0.2, 1),
        "ONNX Runtime, static": "cannot run",
        "PyTorch": (0.3, 0.25),
    }
