import re

import numpy as np
import pytest
import torch

from examples import character_model, fine_tune
from support import counting


def test_the_character_models_loss_falls_and_follows_pytorchs(monkeypatch, capsys):
    monkeypatch.setattr(character_model, "STEPS_PER_LINE", 1)
    with torch.profiler.profile() as profile:
        character_model.main(["--steps", "12"])
    rows = re.findall(r"^ *\d+ +(\d\.\d+) +(\d\.\d+) ", capsys.readouterr().out, re.MULTILINE)
    theirs, ours = np.array(rows, dtype=float).T
    assert len(ours) == 12
    assert ours[-1] < ours[0] - 0.5
    assert np.abs(ours - theirs).max() < 1e-4
    # One copy ran PyTorch's LSTM at each step, so the other never did.
    assert [event.name for event in profile.events()].count("aten::lstm") == 12


def test_the_character_model_refuses_no_steps_and_no_text(monkeypatch, tmp_path, capsys):
    with pytest.raises(SystemExit):
        character_model.main(["--steps", "0"])
    assert "--steps is 0; expected 1 or more" in capsys.readouterr().err
    monkeypatch.setattr(character_model, "PROJECT", tmp_path)
    with pytest.raises(SystemExit, match="no documentation"):
        character_model.main([])


@pytest.mark.slow
def test_fine_tuning_learns_the_reviews():
    with counting() as calls:
        accuracy = fine_tune.fine_tune(
            "distilbert/distilbert-base-uncased", fine_tune.made_up_reviews(), steps=30
        )
    assert accuracy > 0.95
    assert calls["program"] >= 60


def test_fine_tuning_reads_a_spreadsheets_file_and_refuses_other_columns(tmp_path, capsys):
    path = tmp_path / "labelled.csv"
    rows = "".join(f'{number % 2},"Café, {number}"\r\n' for number in range(16))
    path.write_text(f"label,text\r\n{rows}\r\n", encoding="utf-8-sig", newline="")
    assert fine_tune.read_samples(path)[15] == ("Café, 15", "1")
    path.write_text(f"label,review\n{rows}")
    with pytest.raises(SystemExit):
        fine_tune.main(["--data", str(path)])
    assert 'expected "text" and "label"' in capsys.readouterr().err
