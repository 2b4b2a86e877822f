"""Compares a compiled random graph with eager, in all that a caller can see."""

import itertools
import re
from typing import NamedTuple
from unittest import mock

import torch
from torch._dynamo.exc import BackendCompilerFailed

import treadle
from compiling import MODEL_ERROR, compiled
from random_graphs import random_graph
from support import BF16_ERROR, F16_ERROR, counting
from treadle._compile import fallback, programs

COMPILERS = {
    "optimize": lambda model, freeze: treadle.optimize(model, freeze=freeze, compile=True),
    "backend": lambda model, freeze: compiled(model, freeze=freeze),
}


class Outcome(NamedTuple):
    tensors: dict[str, torch.Tensor]  # The results, and the inputs and the buffer after the call.
    count: int
    gradients: dict[str, torch.Tensor | None]


def share_that_treadle_ran(seeds):
    """Checks the graph of each seed through both compilers."""
    ran = []
    with (
        # Otherwise PyTorch would get the elementwise work on tensors as small as these.
        mock.patch.object(programs, "_FEW_ELEMENTS", 0),
        mock.patch.object(fallback, "raises_failures", True),  # `tests/stress` has no conftest.
    ):
        for graph, compiler in itertools.product(map(random_graph, seeds), COMPILERS):
            try:
                ran += check_graph(graph, compiler)
            except BackendCompilerFailed:
                if _pytorch_can_trace(graph):
                    raise
                with mock.patch.object(fallback, "raises_failures", False):
                    ran += check_graph(graph, compiler)
    return sum(ran) / len(ran)


def check_graph(graph, compiler):
    """Returns whether Treadle ran, for each call."""
    torch.compiler.reset()
    stock, model, ran = graph.model(), graph.model(), []
    fast = COMPILERS[compiler](model, freeze=not graph.trains and graph.seed % 4 > 0)
    # Eager rounds after each operator, and a fused one only at its end.
    casts = re.search(r"float16|\.half", graph.source())
    narrow_error = F16_ERROR if graph.narrow is torch.float16 else BF16_ERROR
    is_narrow = graph.dtype is graph.narrow or graph.autocast or casts
    limit = narrow_error * len(graph.statements) if is_narrow else MODEL_ERROR
    for sizes in graph.sizes:
        try:
            expected = _outcome(graph, stock, stock, sizes)
            with counting() as calls:
                actual = _outcome(graph, fast, model, sizes)
            _compare(actual, expected, limit)
        except Exception as failure:
            failure.add_note(f"Seed {graph.seed}, {compiler}, (n, m) = {sizes}:\n{graph.source()}")
            raise
        ran.append(bool(calls))
    return ran


def _pytorch_can_trace(graph):
    """It cannot always, as for the gradient of an empty group norm."""
    try:
        for dynamic, sizes in itertools.product((False, True), graph.sizes):
            torch.compiler.reset()
            traced = torch.compile(graph.model(), backend="aot_eager", dynamic=dynamic)
            with torch.autocast("cpu", graph.narrow, enabled=graph.autocast):
                traced(*graph.inputs(*sizes)[0])
    except BackendCompilerFailed:
        return False
    return True


def _outcome(graph, call, model, sizes):
    (x, y, mask), leaves = graph.inputs(*sizes)
    with torch.autocast("cpu", graph.narrow, enabled=graph.autocast):
        *results, count = call(x, y, mask)
    tensors = {f"result {place}": result for place, result in enumerate(results)}
    tensors |= {"x": x, "y": y, "state": model.state}
    gradients = {}
    if graph.trains:
        sources = {"x": leaves[0], "y": leaves[1], **dict(model.named_parameters())}
        torch.manual_seed(0)
        loss = sum((each * torch.randn(each.shape)).sum() for each in (*results, x, y))
        found = torch.autograd.grad(loss, list(sources.values()), materialize_grads=True)
        gradients = dict(zip(sources, found, strict=True))
    return Outcome(tensors, count, gradients)


def _compare(actual, expected, limit):
    assert actual.count == expected.count
    for name, theirs in expected.tensors.items():
        mine = actual.tensors[name]
        assert _layout(mine) == _layout(theirs), f"{name}: {_layout(mine)} {_layout(theirs)}"
        _compare_values(mine, theirs, limit, name)
    assert _aliases(actual.tensors) == _aliases(expected.tensors), "aliases"
    for name, theirs in expected.gradients.items():
        _compare_values(actual.gradients[name], theirs, limit, f"the gradient of {name}")


def _compare_values(mine, theirs, limit, name):
    """NaN and infinity must be in the same places."""
    scale = max([1, *theirs[theirs.isfinite()].abs().tolist()])
    torch.testing.assert_close(
        mine, theirs, rtol=0, atol=limit * scale, equal_nan=True, msg=lambda text: f"{name}: {text}"
    )


def _layout(tensor):
    """A stride says nothing on an axis of size 1, or in an empty tensor."""
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    strides = [stride for size, stride in pairs if size > 1 and tensor.numel()]
    return tensor.dtype, tensor.shape, strides, tensor.requires_grad


def _aliases(tensors):
    """For each, the first that shares its memory, and how far after that one it starts."""
    first, aliases = {}, {}
    for name, tensor in tensors.items():
        if tensor.numel():
            other = first.setdefault(tensor.untyped_storage().data_ptr(), name)
            aliases[name] = other, tensor.storage_offset() - tensors[other].storage_offset()
    return aliases
