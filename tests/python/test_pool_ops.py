"""Pooling and embedding in `treadle.ops`, against PyTorch in f64."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from support import BF16_ERROR, F16_ERROR, F32_ERROR, assert_close, runs
from treadle import ops

ERRORS = {torch.float32: F32_ERROR, torch.bfloat16: BF16_ERROR, torch.float16: F16_ERROR}
WINDOWS = [
    ((2, 5, 19), 3, {"stride": 2, "padding": 1, "ceil_mode": True}),
    ((2, 40, 13, 12), 3, {"stride": 2, "padding": 1}),
    ((1, 9, 11, 20), (2, 3), {"ceil_mode": True}),
    ((3, 70, 7, 7), 7, {}),
    ((1, 3, 6, 7, 8), (2, 3, 2), {"stride": 1, "padding": (1, 1, 0)}),
]


def layouts(x):
    return x, x.movedim(1, -1).contiguous().movedim(-1, 1)


def check_gradient(x, exact, pooled, kind, kernel, **options):
    gradient = torch.randn(pooled.shape).to(x.dtype)
    (expected,) = torch.autograd.grad(pooled, exact, gradient.double())
    out = torch.empty_like(x)
    with runs(pool_backward=1):
        assert ops.pool_backward(gradient, x.shape, kind, kernel, out=out, **options) is out
    assert_close(out, expected, ERRORS[x.dtype])


@pytest.mark.parametrize("dtype", ERRORS)
@pytest.mark.parametrize(
    ("shape", "kernel", "options"),
    [*WINDOWS, ((2, 8, 15, 9), 3, {"stride": 2, "dilation": (3, 2)})],
)
def test_max_pooling_has_pytorchs_ties_and_nan(shape, kernel, options, dtype):
    torch.manual_seed(0)
    choices = torch.tensor([-torch.inf] * 20 + [-1, 0, 1, 2, 2, 2] * 3 + [torch.nan], dtype=dtype)
    for x in layouts(choices[torch.randint(len(choices), shape)]):
        exact = x.double().contiguous().requires_grad_()
        function = getattr(functional, f"max_pool{x.dim() - 2}d")
        pooled, places = function(exact, kernel, return_indices=True, **options)
        out = torch.empty(pooled.shape, dtype=dtype)
        with runs(pool=1):
            _, indices = ops.pool(x, "max", kernel, return_indices=True, out=out, **options)
        np.testing.assert_array_equal(out.double(), pooled.detach())
        np.testing.assert_array_equal(indices, places)
        check_gradient(x, exact, pooled, "max", kernel, indices=indices, **options)


@pytest.mark.parametrize("counts_padding", [False, True])
@pytest.mark.parametrize(("shape", "kernel", "options"), WINDOWS)
def test_average_pooling(shape, kernel, options, counts_padding):
    torch.manual_seed(0)
    for x in layouts(torch.randn(shape)):
        exact = x.double().requires_grad_()
        function = getattr(functional, f"avg_pool{x.dim() - 2}d")
        pooled = function(exact, kernel, count_include_pad=counts_padding, **options)
        ours = options | {"counts_padding": counts_padding}
        assert_close(ops.pool(x, "average", kernel, **ours), pooled)
        check_gradient(x, exact, pooled, "average", kernel, **ours)


def test_pooling_takes_uneven_padding_and_narrow_indices():
    x, indices = np.float32([[[3, 1, 2]]]), np.empty((1, 1, 3), np.int32)
    assert ops.pool(x, "max", 2, stride=1, padding_end=1, indices=indices).tolist() == [[[3, 2, 2]]]
    assert indices.tolist() == [[[0, 2, 2]]]


@pytest.mark.parametrize("dtype", ERRORS)
@pytest.mark.parametrize("padding_index", [None, 0])
def test_embedding(dtype, padding_index):
    torch.manual_seed(0)
    weight, indices = torch.randn(300, 37).to(dtype), torch.randint(300, (9, 50)).T
    indices[::3] = 0
    exact = weight.double().requires_grad_()
    vectors = functional.embedding(indices, exact, padding_index)
    gradient = torch.randn(vectors.shape).to(dtype)
    (expected,) = torch.autograd.grad(vectors, exact, gradient.double())
    with runs(embedding=1, embedding_backward=2):
        assert_close(ops.embedding(indices, weight, out=torch.empty_like(gradient)), vectors, 0)
        arguments, out = (gradient, indices.int().numpy(), 300), torch.empty_like(weight)
        ops.embedding_backward(*arguments, padding_index=padding_index, out=out)
        assert_close(out, expected, ERRORS[dtype])
        ops.embedding_backward(*arguments, padding_index=padding_index, out=out, accumulate=True)
        assert_close(out, 2 * expected, ERRORS[dtype])


def test_new_results_have_the_inputs_type():
    weight, indices = np.float16([[1, 2], [3, 4]]), np.int64([1, 1])
    vectors = ops.embedding(indices, weight)
    sums = ops.embedding_backward(vectors, indices, 2)
    spread = ops.pool_backward(sums[None], (1, 2, 4), "average", 2)
    assert spread.dtype == np.float16
    assert spread.tolist() == [[[0, 0, 0, 0], [3, 3, 4, 4]]]


IMAGE, TABLE = np.zeros((1, 1, 4), np.float32), np.zeros((3, 2), np.float32)
LOOKUPS = np.arange(3)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ops.pool(IMAGE, "mean", 2), ValueError, "kind is 'mean'"),
        (lambda: ops.pool(IMAGE, "max", (2, 2)), ValueError, "kernel is"),
        (lambda: ops.pool(TABLE, "max", 2), ValueError, "input has shape"),
        (lambda: ops.pool(IMAGE, "max", 2, strides=1), TypeError, "'strides'"),
        (lambda: ops.pool(IMAGE, "average", 2, return_indices=True), ValueError, "indices"),
        (lambda: ops.pool_backward(IMAGE, (1, 1, 8), "max", 2), ValueError, "indices is missing"),
        (lambda: ops.pool_backward(IMAGE, (1, 1, 8), "max", 2, out=TABLE), ValueError, "out has"),
        (lambda: ops.embedding(LOOKUPS + 1, TABLE), ValueError, "indices holds 3"),
        (lambda: ops.embedding(TABLE, TABLE), ValueError, "indices has type f32"),
        (lambda: ops.embedding([0], TABLE), TypeError, "indices is list.*int64"),
        (lambda: ops.embedding_backward(TABLE, LOOKUPS, -1), ValueError, "rows is -1"),
        (lambda: ops.embedding_backward(TABLE, LOOKUPS, 4, out=TABLE + 0), ValueError, "out has"),
        (lambda: ops.embedding_backward(TABLE, LOOKUPS, 3, accumulate=True), ValueError, "no out"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()
