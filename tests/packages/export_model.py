"""Writes model.onnx, its input x.npy and PyTorch's answer y.npy, into the current folder."""

import numpy as np
import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(288, 10)).eval()
x = torch.randn(2, 3, 8, 8)
torch.onnx.export(model, (x,), "model.onnx", input_names=["x"], output_names=["y"], verbose=False)
np.save("x.npy", x.numpy())
np.save("y.npy", model(x).detach().numpy())
