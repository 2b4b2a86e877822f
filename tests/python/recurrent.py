"""What the tests of recurrent layers share."""

import copy

import torch
from torch.nn.utils.rnn import PackedSequence

import treadle
from support import F32_ERROR, assert_close


def twins(module, **settings):
    """The module on Treadle, and a stock copy in f64."""
    exact = copy.deepcopy(module).double()
    return treadle.optimize(module, **settings), exact


def tensors_of(result):
    if isinstance(result, PackedSequence):
        return [result.data]
    if isinstance(result, torch.Tensor):
        return [result]
    return [tensor for part in result or () for tensor in tensors_of(part)]


def doubled(value):
    """The same input or state, in f64 leaves."""
    if isinstance(value, PackedSequence):
        return value._replace(data=doubled(value.data))
    if isinstance(value, torch.Tensor):
        return value.detach().double().requires_grad_(value.requires_grad)
    return value and tuple(map(doubled, value))


def loss_of(results):
    """A sum with a different factor for each element, the same in every type."""
    generator = torch.Generator().manual_seed(0)
    return sum(
        (result * torch.randn(result.shape, generator=generator).bfloat16().to(result.dtype)).sum()
        for result in results
    )


def results_and_gradients(module, *arguments, used=slice(None)):
    results = tensors_of(module(*arguments))
    leaves = [leaf for leaf in (*tensors_of(arguments), *module.parameters()) if leaf.requires_grad]
    if not (leaves and torch.is_grad_enabled()):
        return results
    return [*results, *torch.autograd.grad(loss_of(results[used]), leaves, materialize_grads=True)]


def assert_all_close(actual, expected, limit=F32_ERROR):
    for pair in zip(actual, expected, strict=True):
        assert_close(*pair, limit)


def assert_same(ours, exact, *arguments, limit=F32_ERROR, used=slice(None)):
    """Compares the results, and the gradients of a loss on those that are `used`."""
    actual = results_and_gradients(ours, *arguments, used=used)
    expected = results_and_gradients(exact, *doubled(arguments), used=used)
    assert_all_close(actual, expected, limit)
    return actual, expected
