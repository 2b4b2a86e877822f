"""Gives `nn.TransformerEncoderLayer` eager's types under autocast.

In eval mode it is one operator. Autocast acts on the calls inside that, which tracing never sees.
"""

from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from treadle._compile.dynamo_nodes import retarget
from treadle._compile.internals import encoder_layer

# The input, and the weights and biases of the four products. The norms' keep their type.
_CAST_ARGUMENTS = (0, 3, 4, 5, 6, 14, 15, 16, 17)


def cast_encoder_layers(gm: GraphModule) -> None:
    """Changes Dynamo's graph, before it is traced into operators."""
    nodes = gm.graph.find_nodes(op="call_function", target=encoder_layer)
    retarget(gm, nodes, _encoder_layer)


def _encoder_layer(input: Tensor, *rest: Any) -> Any:
    arguments = [input, *rest]
    if input.is_cpu and input.dtype is not torch.float64 and torch.is_autocast_enabled("cpu"):
        for place in _CAST_ARGUMENTS:
            arguments[place] = arguments[place].to(torch.get_autocast_dtype("cpu"))
    return encoder_layer(*arguments)
