"""What the tests of compiled training share."""

import copy

import torch

from compiling import computed_by_pytorch
from recurrent import assert_same
from support import F32_ERROR
from treadle._compile.backend import backend
from treadle._compile.observe import observe


def twins(model, dynamic=False, **options):
    """The model compiled, and a stock copy in f64."""
    torch.compiler.reset()
    compiled = torch.compile(
        model, backend=backend, options=options, dynamic=dynamic, fullgraph=True
    )
    return compiled, copy.deepcopy(model).double()


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def check_step(ours, exact, *arguments, limit=F32_ERROR, programs=2):
    """Compares outputs and gradients, which that many Programs made with no help from PyTorch."""
    with observe() as seen:
        assert_same(ours, exact, *arguments, limit=limit)
    assert (len(seen.runs), computed_by_pytorch(seen)) == (programs, [])
    return seen


def operations(run):
    return [step.operation for step in run.steps]
