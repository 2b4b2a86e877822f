import re

import huggingface_hub
import pytest
import torch

import treadle.nn
from treadle._demo import minilm, show, showcase, tts_angular


@pytest.fixture
def unreachable_hub(monkeypatch, tmp_path):
    def refuse(*arguments, **keywords):
        raise ConnectionError("no route")

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", refuse)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)


def run_demo(load, layer, monkeypatch, capsys):
    """What it prints on a simulated clock, and the class of `layer` in the models it compares."""
    compared = set()

    def alternate(task, models, seconds):
        compared.add(tuple(type(model.get_submodule(layer)) for model in models))
        return [[0.003, 0.002]]

    assert load in show._MODELS
    monkeypatch.setattr(show, "_MODELS", [load])
    monkeypatch.setattr(show, "_alternate", alternate)
    show.main()
    printed = capsys.readouterr().out
    differences = re.findall(r"3\.0 ms +2\.0 ms +1\.50x +(\S+)", printed)
    assert [float(difference) < 1e-5 for difference in differences] == [True, True]
    return printed, compared


@pytest.mark.usefixtures("unreachable_hub")
def test_without_the_hub_it_says_so_and_runs_seeded_weights(monkeypatch, capsys):
    printed, compared = run_demo(minilm.load, "encoder.layer.0.output.dense", monkeypatch, capsys)
    assert "The model hub cannot be reached" in printed
    assert "seeded weights" in printed
    assert compared == {(torch.nn.Linear, treadle.nn.Linear)}


def test_tts_angular_runs_on_treadles_lstm(monkeypatch, capsys):
    printed, compared = run_demo(tts_angular.load, "blocks.2.lstm", monkeypatch, capsys)
    assert "tts_angular" in printed
    assert compared == {(torch.nn.LSTM, treadle.nn.LSTM)}


@pytest.mark.usefixtures("unreachable_hub")
def test_a_cached_model_needs_no_hub(tmp_path):
    repository = tmp_path / "models--owner--model"
    snapshot = repository / "snapshots" / ("0" * 40)
    snapshot.mkdir(parents=True)
    (snapshot / "config.json").write_text("{}")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(snapshot.name)
    assert showcase.download("owner/model", ["config.json"]) == snapshot
    assert showcase.download("owner/model", ["config.json", "model.safetensors"]) is None
