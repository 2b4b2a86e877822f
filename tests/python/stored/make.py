"""Stores what users can store. Run it with a release installed: `python make.py FOLDER`."""

import copy
import sys
from pathlib import Path

import torch
from torch import nn

import treadle

folder = Path(sys.argv[1])
torch.manual_seed(0)
layers = nn.Conv1d(3, 4, 3), nn.ReLU(), nn.Linear(4, 5), nn.GRU(5, 2)
stock, x = nn.Sequential(*layers).eval(), torch.randn(2, 3, 6)
eager = treadle.optimize(copy.deepcopy(stock), freeze=True, winograd=False)
compiled = treadle.optimize(copy.deepcopy(stock), freeze=True, compile=True, exclude="1")
with torch.no_grad():
    stored = {"input": x, "output": stock(x), "state_dict": eager.state_dict()}
torch.save(stored, folder / "tensors.pt")
torch.save({"eager": eager, "compiled": compiled}, folder / "models.pt")
exported = torch.export.export(eager, (x,))
for node in exported.graph.nodes:
    node.meta.pop("stack_trace", None)  # It holds the paths of the machine.
torch.export.save(exported, folder / "graph.pt2")
