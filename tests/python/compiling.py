"""What the tests of compiled inference share."""

import copy
import re

import torch
from torch.utils._pytree import tree_leaves

import treadle
from support import F32_ERROR, assert_close
from treadle._compile.observe import observe

MODEL_ERROR = 1e-4
_HEAVY = re.compile(r"convolution|conv\.|mm\.|linear|matmul|attention|rnn|lstm|gru|transformer")


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        return self.function(*tensors)


def compiled(function, dynamic=None, **options):
    torch.compiler.reset()
    return torch.compile(function, backend="treadle", dynamic=dynamic, options=options)


def no_compiling():
    return torch.compiler.set_stance("fail_on_recompile")


def twins(model, **settings):
    """The model compiled in place, and a stock copy."""
    stock = copy.deepcopy(model.eval())
    return treadle.optimize(model, **{"freeze": True, "compile": True, **settings}), stock


def tensors_in(result):
    leaves = tree_leaves(result.to_tuple() if hasattr(result, "to_tuple") else result)
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def check(fast, stock, *args, limit=F32_ERROR, programs=1, **kwargs):
    """Compares every result with eager's, and returns what was observed."""
    with torch.no_grad():
        expected = tensors_in(stock(*args, **kwargs))
        with observe() as seen:
            actual = tensors_in(fast(*args, **kwargs))
    assert len(seen.runs) == programs, seen.left
    assert expected
    for place, (mine, theirs) in enumerate(zip(actual, expected, strict=True)):
        assert mine.dtype == theirs.dtype, place
        assert_close(mine, theirs, limit)
    return seen


def computed_by_pytorch(seen):
    return [node for node in seen.left if "a view or a constant" not in node.reason]


def heavy_work_left(seen):
    return [node for node in seen.left if _HEAVY.search(node.op)]


def with_seeded_statistics(model):
    """A new batch norm changes nothing, and so would hide a mistake."""
    for module in model.modules():
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            for tensor in (module.weight, module.running_var):
                torch.nn.init.uniform_(tensor, 0.5, 1.5)
            for tensor in (module.bias, module.running_mean):
                torch.nn.init.normal_(tensor, std=0.2)
    return model.eval()
