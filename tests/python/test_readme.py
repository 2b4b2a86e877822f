import re
import shlex
from collections import Counter
from pathlib import Path

import numpy as np

from onnx_models import dense_layer, rows, save
from support import runs
from treadle import _native
from treadle._cli.main import main

PROJECT = Path(__file__).parents[2]
README = (PROJECT / "README.md").read_text(encoding="utf-8")


def blocks(language, text=README):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def test_the_python_code_trains_compiles_reports_and_loads(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    before = Counter(_native.call_counts())
    for code in blocks("python"):
        exec(code, {})
    assert (Counter(_native.call_counts()) - before).keys() >= {"conv_backward", "program", "model"}
    assert "conv + relu" in capsys.readouterr().out


def test_the_training_guide_runs_both_passes_as_programs():
    guide = (PROJECT / "docs" / "training.md").read_text(encoding="utf-8")
    with runs(program=6):
        exec(blocks("python", guide)[0], {})


def test_the_commands_that_need_no_download_run(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    save(dense_layer(), tmp_path)
    np.save("x.npy", rows(2))
    lines = [shlex.split(line, comments=True) for line in "".join(blocks("sh")).splitlines()]
    commands = [words[1:] for words in lines if words[0] == "treadle" and words[1] != "demo"]
    assert len(commands) == 4
    for command in commands:
        main(command)
    assert _native.isa() in capsys.readouterr().out
