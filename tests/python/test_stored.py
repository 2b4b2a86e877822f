"""What users stored with a release opens, whole. `stored/make.py` wrote each folder's files."""

import copy
from pathlib import Path

import pytest
import torch
from torch import nn

import treadle
import treadle.nn
from recurrent import assert_all_close, tensors_of
from support import runs

FORMATS = sorted(Path(__file__).with_name("stored").glob("format_*"))
LAYERS = {f"{kind}_{op}": 1 for kind in ("pack", "packed") for op in ("conv", "linear", "rnn")}

pytestmark = pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)


def check(model, folder, **calls):
    stored = torch.load(folder / "tensors.pt")
    with torch.no_grad(), runs(**calls):
        assert_all_close(tensors_of(model(stored["input"])), tensors_of(stored["output"]))


def test_a_state_dict(folder):
    model = nn.Sequential(nn.Conv1d(3, 4, 3), nn.ReLU(), nn.Linear(4, 5), nn.GRU(5, 2))
    model.load_state_dict(torch.load(folder / "tensors.pt")["state_dict"])
    check(treadle.optimize(model), folder, conv=1, linear=1, rnn=1)


@pytest.mark.parametrize(
    ("name", "calls"), [("eager", LAYERS), ("compiled", {"program": 2, "pack_program": 3})]
)
def test_a_pickled_model(name, calls, folder):
    model = torch.load(folder / "models.pt", weights_only=False)[name]
    for each in copy.deepcopy(model), model:
        check(each, folder, **calls)
        check(treadle.restore(each), folder)
        assert all(weight.requires_grad for weight in each.parameters())
        assert not any("forward" in vars(module) for module in each.modules())


def test_an_exported_graph(folder):
    check(torch.export.load(folder / "graph.pt2").module(), folder, **LAYERS)
