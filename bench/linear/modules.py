"""A Linear problem as an `nn.Linear` and its argument."""

import functools

from bench.linear.layer import Layer
from treadle._bench import torch_calls
from treadle._bench.contenders import Array, Entry


def inference(layer: Layer, *, optimized: bool, bf16: bool = False) -> Entry:
    return torch_calls.inference(functools.partial(_call, layer, bf16=bf16), optimized=optimized)


def training(layer: Layer, output_gradient: Array, *, optimized: bool) -> Entry:
    make = functools.partial(_call, layer, bf16=False)
    return torch_calls.training(make, output_gradient, optimized=optimized)


def _call(layer: Layer, *, bf16: bool) -> torch_calls.Call:
    import torch

    dtype = torch.bfloat16 if bf16 else torch.float32
    out_features, in_features = layer.weight.shape
    module = torch.nn.Linear(in_features, out_features, device="meta")
    module.weight = torch.nn.Parameter(torch.tensor(layer.weight, dtype=dtype))
    module.bias = torch.nn.Parameter(torch.tensor(layer.bias, dtype=dtype))
    return torch_calls.Call(module, (torch.tensor(layer.input, dtype=dtype),))
