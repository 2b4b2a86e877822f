"""The registered ops, and the compilers, tracers and modes that see them."""

import copy

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import treadle
import treadle.nn
from support import BF16_ERROR, assert_close, mlp, runs

ops = torch.ops.treadle
F32, BF16 = torch.float32, torch.bfloat16


def leaf(*shape, dtype=F32):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


OPCHECK_CASES = {
    "linear": lambda: (ops.linear, leaf(2, 3, 8), leaf(5, 8), leaf(5)),
    "transposed": lambda: (ops.linear, leaf(8), leaf(8, 5), None, BF16, None, False, True),
    "frozen": lambda: (ops.linear, leaf(3, 8), torch.randn(5, 8), None, None, None, True),
    "f64": lambda: (ops.linear, leaf(3, 8, dtype=torch.double), leaf(5, 8, dtype=torch.double)),
    "backward": lambda: (
        ops.linear_backward,
        *(torch.randn(3, 5), torch.randn(3, 8), torch.randn(5, 8)),
        *(F32, None, False, F32, F32, F32),
    ),
    "matmul": lambda: (ops.matmul, leaf(2, 1, 3, 4), leaf(5, 4, 6)),
}


@pytest.mark.parametrize("case", OPCHECK_CASES)
def test_opcheck(case):
    op, *arguments = OPCHECK_CASES[case]()
    assert set(torch.library.opcheck(op.default, tuple(arguments)).values()) == {"SUCCESS"}


def test_matmul_and_its_broadcast_gradients():
    factors = leaf(2, 1, 3, 4), leaf(5, 4, 6)
    with runs(matmul=3):
        product = ops.matmul(*factors)
        gradients = torch.autograd.grad(product.sin().sum(), factors)
    expected = factors[0].double() @ factors[1].double()
    assert_close(product, expected)
    for pair in zip(gradients, torch.autograd.grad(expected.sin().sum(), factors), strict=True):
        assert_close(*pair)


def test_ops_follow_autocast():
    x, weight = leaf(3, 8), leaf(5, 8)
    with runs(linear=1, matmul=1), torch.autocast("cpu"):
        results = ops.linear(x, weight), ops.matmul(x, weight.t())
    for result in results:
        assert result.dtype is BF16
        assert_close(result, x @ weight.t(), BF16_ERROR)
    with runs(linear=1), torch.autocast("cpu", torch.float16):
        assert ops.linear(x, weight).dtype is torch.float16


def test_compiled_training():
    stock, x = mlp(), torch.randn(5, 24)
    ours = treadle.optimize(copy.deepcopy(stock))
    with runs(linear=2, linear_backward=2):
        torch.compile(ours, backend="aot_eager", fullgraph=True)(x).square().sum().backward()
    stock(x).square().sum().backward()
    for actual, expected in zip(ours.parameters(), stock.parameters(), strict=True):
        assert_close(actual.grad, expected.grad)


def test_one_graph_serves_two_frozen_models_and_any_batch():
    models = [treadle.optimize(mlp(), freeze=True) for _ in range(2)]
    call = torch.compile(lambda m, x: m(x), backend="aot_eager", fullgraph=True, dynamic=True)
    call(models[0], torch.randn(3, 24))
    with torch.compiler.set_stance("fail_on_recompile"), runs(packed_linear=8):
        for model, rows in zip(models, (5, 9), strict=True):
            x = torch.randn(rows, 24)
            assert torch.equal(call(model, x), model(x))


def test_compiled_transforms_are_left_to_pytorch():
    stock, x = mlp(), torch.randn(5, 24)
    ours = treadle.optimize(copy.deepcopy(stock))
    with runs():
        actual = torch.compile(torch.vmap(ours), backend="eager", fullgraph=True)(x)
    assert_close(actual, stock(x))


def exported(model, x):
    rows = torch.export.Dim("rows")
    return torch.export.export(model, (x,), dynamic_shapes=({0: rows},)).module()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("capture", "calls"),
    [
        (exported, {"packed_linear": 2}),
        (torch.jit.trace, {"packed_linear": 2}),
        (lambda model, x: torch.jit.script(model), {}),
        (lambda model, x: torch.fx.symbolic_trace(model), {}),
    ],
    ids=["export", "jit.trace", "jit.script", "fx"],
)
def test_captured_models_are_right_on_other_inputs(capture, calls):
    model, x = mlp(), torch.randn(7, 24)
    expected = model(x)
    captured = capture(treadle.optimize(model, freeze=True), torch.randn(3, 24))
    with runs(**calls):
        assert_close(captured(x), expected)


def test_a_dispatch_mode_sees_the_ops():
    seen = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **kwargs or {})

    layer, x = treadle.nn.Linear(8, 5), torch.randn(3, 8)
    with runs(linear=1, linear_backward=1), Recorder():
        layer(x).sum().backward()
    assert {ops.linear.default, ops.linear_backward.default} <= set(seen)


def test_a_default_device_does_not_move_the_result():
    layer, x = treadle.nn.Linear(8, 5), torch.randn(3, 8)
    with runs(linear=1), torch.device("meta"):
        assert layer(x).is_cpu
