"""The `amx` table in a Python process, beside PyTorch's own use of the tiles."""

import pytest

from support import run_python
from treadle import _native

_ALTERNATING = """
import faulthandler, os
os.dup2(1, 2)
faulthandler.enable()
import torch, treadle
from treadle._bridge import internals
assert treadle.isa() == "amx", treadle.isa()
internals.has_amx = True

torch.manual_seed(0)
stock = torch.nn.Linear(200, 100).bfloat16().requires_grad_(False)
layers = [torch.nn.Linear(200, 100).bfloat16() for _ in range(2)]
for layer, quantize in zip(layers, (None, "int8")):
    layer.load_state_dict(stock.state_dict())
    treadle.optimize(layer, freeze=True, quantize=quantize)
heads = torch.randn(1, 4, 128, 64).bfloat16()
attend = lambda: torch.nn.functional.scaled_dot_product_attention(heads, heads, heads)
attention = attend()
for rows in 70, 5, 33:
    x = torch.randn(rows, 200).bfloat16()
    for layer in layers:
        assert (layer(x) - stock(x)).norm() < 0.03 * stock(x).norm()
        assert torch.equal(attend(), attention)
"""


@pytest.mark.skipif("amx" not in _native.available_isas(), reason="this CPU has no AMX")
def test_it_alternates_with_pytorch_under_faulthandler():
    trace = run_python(_ALTERNATING, TREADLE_MAX_ISA="amx", TREADLE_VERBOSE="1")
    assert trace.count("kernel=tdpbf16") >= 3
    assert trace.count("kernel=tdpbusd") >= 3
