import re

import numpy as np
import pytest
import torch

from examples import character_model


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
