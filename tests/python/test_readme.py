import re
import shlex
from pathlib import Path

from treadle import _native
from treadle._cli.main import main

README = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", README, re.MULTILINE | re.DOTALL)


def test_the_python_code_trains_compiles_and_reports(capsys):
    before = _native.call_counts()
    (code,) = blocks("python")
    exec(code, {})
    counts = _native.call_counts()
    assert all(counts[call] > before.get(call, 0) for call in ("conv_backward", "program"))
    assert "conv + relu" in capsys.readouterr().out


def test_the_commands_that_need_no_download_run(capsys):
    lines = [shlex.split(line, comments=True) for line in "".join(blocks("sh")).splitlines()]
    commands = [words[1:] for words in lines if words[0] == "treadle" and words[1] != "demo"]
    assert len(commands) == 2
    for command in commands:
        main(command)
    assert _native.isa() in capsys.readouterr().out
