"""The code of the README and of the guides runs, and their links lead somewhere."""

import re
import shlex
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

from onnx_models import dense_layer, rows, save
from support import assert_close, runs
from treadle import _native, ops
from treadle._cli.main import main
from treadle._report import onnx_file

PROJECT = Path(__file__).parents[2]
PAGES = [*PROJECT.glob("*.md"), *PROJECT.glob("docs/*.md")]
_FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(onnx_file, "_TIMING_SECONDS", 0)
    torch.manual_seed(0)


def code_of(page, language):
    text = (PROJECT / page).read_text(encoding="utf-8")
    return "".join(code for each, code in _FENCED.findall(text) if each == language)


def commands_of(page):
    lines = [shlex.split(line, comments=True) for line in code_of(page, "sh").splitlines()]
    return [words[1:] for words in lines if words[0] == "treadle"]


@pytest.mark.parametrize(
    ("page", "operators"),
    [
        ("README.md", {"program", "model"}),
        ("docs/speeding-up.md", {"program"}),
        ("docs/int8.md", {"program"}),
        pytest.param("docs/generation.md", {"program"}, marks=pytest.mark.slow),
        ("docs/numpy.md", {"linear", "linear_backward", "packed_conv", "rnn", "rnn_backward"}),
        ("docs/attention.md", {"attention", "attention_backward"}),
    ],
)
def test_the_python_code_runs_on_treadle(page, operators):
    before = Counter(_native.call_counts())
    exec(code_of(page, "python"), {})
    assert (Counter(_native.call_counts()) - before).keys() >= operators


def test_the_training_guide_runs_both_passes_as_programs():
    with runs(program=6):
        exec(code_of("docs/training.md", "python"), {})


def test_the_example_of_norms_makes_each_call_once():
    with runs(norm=1, norm_backward=1, softmax=1):
        exec(code_of("docs/norms.md", "python"), {})


@pytest.mark.parametrize(
    ("page", "operators"),
    [
        ("docs/pooling.md", {"pool", "pool_backward", "embedding", "embedding_backward"}),
        ("docs/elementwise.md", {"elementwise", "elementwise_backward"}),
    ],
)
def test_the_fragments_of_a_reference_page_run(page, operators):
    # Pooling leaves one pixel as it is, so all the examples can share their arrays.
    x = np.ones((2, 3, 1, 1), np.float32)
    names = {"ops": ops, "x": x, "dy": x, "skip": x, "step": 0}
    names |= {"tokens": np.zeros((2, 3, 1), np.int64), "weight": np.ones((5, 1), np.float32)}
    before = Counter(_native.call_counts())
    exec(code_of(page, "python"), names)
    assert (Counter(_native.call_counts()) - before).keys() == operators


@pytest.mark.filterwarnings("ignore")  # The exporter's, about itself.
def test_the_serving_guides_code_and_commands_give_the_networks_answer(capsys):
    names = {}
    exec(code_of("docs/serving.md", "python"), names)
    features = names["requests"][1]
    expected = names["network"](torch.from_numpy(features))
    assert_close(names["answers"][1], expected)
    np.save("features.npy", features)
    for command in commands_of("docs/serving.md"):
        main(command)
    assert_close(np.load("scores.npy"), expected)
    assert re.findall(r"Inputs: features \[(\d+), 64\]", capsys.readouterr().out) == ["5", "32"]


def test_the_readmes_commands_that_need_no_download_run(capsys, tmp_path):
    save(dense_layer(), tmp_path)
    np.save("x.npy", rows(2))
    commands = [command for command in commands_of("README.md") if command[0] != "demo"]
    assert len(commands) == 4
    for command in commands:
        main(command)
    assert _native.isa() in capsys.readouterr().out


def prose_of(page):
    return _FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"
