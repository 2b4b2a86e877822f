"""`treadle.nn.Linear` in eager mode: what Treadle runs, and what it leaves to PyTorch."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import treadle
from support import BF16_ERROR, F32_ERROR, assert_close, exact_linear, mlp, runs


def pair(inputs=12, outputs=7, **options):
    """A Treadle layer and PyTorch's own, with equal weights."""
    ours = treadle.nn.Linear(inputs, outputs, **options)
    return ours, treadle.restore(copy.deepcopy(ours))


@pytest.mark.filterwarnings("ignore:Initializing zero-element")
@given(
    rows=st.lists(st.integers(0, 5), max_size=3),
    features=st.tuples(st.integers(0, 40), st.integers(0, 40)),
    trained=st.tuples(st.booleans(), st.booleans(), st.booleans()).filter(any),
    dtype=st.sampled_from([torch.float32, torch.bfloat16]),
    reverse=st.booleans(),
)
def test_output_and_each_gradient_are_exact_on_small_integers(
    rows, features, trained, dtype, reverse
):
    def integers(*shape):
        values = torch.randint(-1, 2, shape[::-1] if reverse else shape, dtype=dtype)
        return values.permute(*reversed(range(len(shape)))) if reverse else values

    layer = treadle.nn.Linear(*features)
    layer.weight = nn.Parameter(integers(*features[::-1]))
    layer.bias = nn.Parameter(integers(features[1]))
    x, dy = integers(*rows, features[0]), integers(*rows, features[1])
    tensors = zip((x, layer.weight, layer.bias), trained, strict=True)
    leaves = [tensor for tensor, wanted in tensors if tensor.requires_grad_(wanted).requires_grad]
    with runs(linear=1, linear_backward=1):
        y = layer(x)
        gradients = torch.autograd.grad(y, leaves, dy)
    expected = exact_linear(layer, x)
    assert y.is_contiguous()
    torch.testing.assert_close(
        (y, gradients),
        (expected.to(dtype), torch.autograd.grad(expected, leaves, dy.double())),
        rtol=0,
        atol=0,
    )


def test_training_follows_pytorch():
    stock, x = mlp(), torch.randn(16, 24)
    ours = treadle.optimize(copy.deepcopy(stock))
    with runs(linear=10, linear_backward=10):
        for model in (stock, ours):
            optimizer = torch.optim.SGD(model.parameters(), lr=0.01, fused=True)
            for _ in range(5):
                optimizer.zero_grad()
                model(x).sum().backward()
                optimizer.step()
    for trained, expected in zip(ours.parameters(), stock.parameters(), strict=True):
        assert_close(trained, expected)


@pytest.mark.parametrize("input_type", [torch.float32, torch.bfloat16])
def test_autocast_gives_bf16_outputs_and_gradients_of_each_tensors_type(input_type):
    layer = treadle.nn.Linear(64, 32, bias=False)
    x = torch.randn(9, 64, dtype=input_type, requires_grad=True)
    with runs(linear=1, linear_backward=1):
        with torch.autocast("cpu"):
            y = layer(x)
        y.sum().backward()
    assert (y.dtype, x.grad.dtype) == (torch.bfloat16, input_type)
    assert_close(y, exact_linear(layer, x), BF16_ERROR)
    assert_close(x.grad, layer.weight.sum(0).expand_as(x), BF16_ERROR)
    assert_close(layer.weight.grad, x.double().sum(0).expand(32, 64), BF16_ERROR)


def test_only_the_factors_that_a_gradient_needs_are_saved():
    layer, x = treadle.nn.Linear(12, 7).requires_grad_(False), torch.randn(3, 12).requires_grad_()
    hidden = x * 2
    y = layer(hidden).relu_()
    hidden.zero_()
    with runs(linear_backward=1):
        y.sum().backward()
    assert_close(x.grad, 2 * (y > 0).float() @ layer.weight)


def test_checkpointing():
    (ours, stock), x = pair(), torch.randn(3, 12)
    with runs(linear=2, linear_backward=1):
        for layer in (ours, stock):
            checkpoint(nn.Sequential(layer, nn.Tanh()), x, use_reentrant=False).sum().backward()
    assert_close(ours.weight.grad, stock.weight.grad)


def test_negated_input():
    layer, x = treadle.nn.Linear(12, 7), torch.randn(3, 12, dtype=torch.complex64).conj().imag
    assert x.is_neg()
    with runs(linear=1):
        assert_close(layer(x), exact_linear(layer, x))


class Tagged(torch.Tensor):
    pass


def tangent(layer, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(layer(forward_ad.make_dual(x, x.cos()))).tangent


LEFT_TO_PYTORCH = {
    "f64": lambda layer, x: layer.double()(x.double()),
    "meta": lambda layer, x: layer.to("meta")(x.to("meta")),
    "sparse": lambda layer, x: layer(x.to_sparse()),
    "nested": lambda layer, x: layer(torch.nested.nested_tensor([x, x[:1]])).unbind(),
    "mkldnn": lambda layer, x: layer(x.to_mkldnn()).to_dense(),
    "subclass": lambda layer, x: layer(x.as_subclass(Tagged)),
    "nine axes": lambda layer, x: layer(x.view(*[1] * 7, 3, 12)),
    "vmap": lambda layer, x: torch.vmap(layer)(x),
    "func.grad": lambda layer, x: torch.func.grad(lambda x: layer(x).sum())(x),
    "jacfwd": lambda layer, x: torch.func.jacfwd(layer)(x),
    "forward AD": tangent,
}


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("case", LEFT_TO_PYTORCH)
@pytest.mark.parametrize("freeze", [False, True])
def test_the_rest_is_left_to_pytorch(case, freeze):
    (ours, stock), x = pair(), torch.randn(3, 12)
    treadle.optimize(ours, freeze=freeze)
    with runs():
        actual = LEFT_TO_PYTORCH[case](ours, x)
    expected = LEFT_TO_PYTORCH[case](stock, x)
    assert type(actual) is type(expected)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_double_backward():
    ours, stock = pair()
    x = torch.randn(2, 3, 12, requires_grad=True)
    results = []
    for layer in (ours, stock):
        leaves = (x, layer.weight, layer.bias)
        first = torch.autograd.grad(layer(x).sin().sum(), leaves, create_graph=True)
        results.append(torch.autograd.grad(sum(g.square().sum() for g in first), leaves))
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected, F32_ERROR)


def test_batched_gradients():
    layer, x = treadle.nn.Linear(12, 7), torch.randn(12)
    with runs(linear=1):
        jacobian = torch.autograd.functional.jacobian(layer, x, vectorize=True)
    assert_close(jacobian, layer.weight)


@pytest.mark.parametrize(
    "x",
    [torch.ones(3, 5), torch.ones(()), torch.ones(3, 12).bfloat16(), torch.ones(12).long(), [1.0]],
    ids=["features", "scalar", "bf16", "integers", "list"],
)
@pytest.mark.parametrize("freeze", [False, True])
def test_bad_input_gets_pytorchs_own_error(x, freeze):
    (ours, stock), failures = pair(), []
    for layer in (treadle.optimize(ours, freeze=freeze), stock):
        with pytest.raises((RuntimeError, TypeError)) as failure:
            layer(x)
        failures.append((failure.type, str(failure.value)))
    assert failures[0] == failures[1]


@pytest.mark.parametrize(("axes", "compiled"), [((0, 1), False), ((1, 2), False), ((0, 1), True)])
def test_a_transposed_input_may_be_overwritten(axes, compiled):
    def add_in_place(layer, leaf):
        x = (leaf * 1).transpose(*axes)
        x += layer(x)
        return x.square().sum()

    loss = add_in_place
    if compiled:
        loss = torch.compile(loss, backend="aot_eager", fullgraph=True, dynamic=True)
    leaf, gradients = torch.randn(4, 8, 8, requires_grad=True), []
    with runs(linear=1, linear_backward=1):
        for layer in pair(8, 8):
            gradients.append(torch.autograd.grad(loss(layer, leaf), (leaf, *layer.parameters())))
    for actual, expected in zip(*gradients, strict=True):
        assert_close(actual, expected)
