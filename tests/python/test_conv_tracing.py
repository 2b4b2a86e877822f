"""The registered convolution ops, and the compilers and tracers that see them."""

import copy

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode

import treadle
import treadle.nn
from convolution import channels_last, results
from support import assert_close, runs

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")

ops = torch.ops.treadle
F32, BF16 = torch.float32, torch.bfloat16
# Stride, dilation, padding, padding_end, output_padding, groups, transposed and winograd.
UNEVEN = ([2], [1], [0, 1], [2, 0], [0], 1, False, True)
TRANSPOSED = ([2], [1], [0], [1], [1], 2, True, True)


def leaf(*shape, arrange=torch.clone, dtype=F32):
    return arrange(torch.randn(shape, dtype=dtype)).requires_grad_()


OPCHECK_CASES = {
    "uneven": lambda: (
        ops.conv,
        *(leaf(2, 3, 6, 7, arrange=channels_last), leaf(4, 3, 3, 2), leaf(4)),
        *(None, None, False, *UNEVEN),
    ),
    "transposed": lambda: (
        ops.conv,
        *(leaf(2, 4, 5), torch.randn(4, 3, 3), None),
        *(BF16, None, True, *TRANSPOSED),
    ),
    "backward": lambda: (
        ops.conv_backward,
        *(torch.randn(2, 4, 3, 4), torch.randn(2, 3, 6, 7), torch.randn(4, 3, 3, 2)),
        *(F32, None, [2, 3, 6, 7], True, F32, F32, F32, *UNEVEN),
    ),
}


@pytest.mark.parametrize("case", OPCHECK_CASES)
def test_opcheck(case):
    op, *arguments = OPCHECK_CASES[case]()
    assert set(torch.library.opcheck(op.default, tuple(arguments)).values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("shapes", "form"),
    [(((2, 3, 6, 7), (4, 3, 3, 2), (4,)), UNEVEN), (((2, 4, 5), (4, 3, 3), (6,)), TRANSPOSED)],
)
def test_the_op_in_f64_agrees_with_the_kernel(shapes, form):
    def run(tensors):
        output = ops.conv(*tensors, None, None, False, *form)
        return output, *torch.autograd.grad(output.sin().sum(), tensors)

    tensors = [leaf(*shape) for shape in shapes]
    with runs(conv=1, conv_backward=1):
        for pair in zip(run(tensors), run([tensor.double() for tensor in tensors]), strict=True):
            assert_close(*pair)


@pytest.mark.parametrize("arrange", [torch.clone, channels_last])
@pytest.mark.parametrize(
    "shape", [(2, 4, 5), (2, 1, 5), (1, 4, 1, 1), (2, 1, 3, 3), (1, 4, 2, 1, 3)]
)
def test_fake_and_real_strides_agree(shape, arrange):
    def strides():
        layer = getattr(treadle.nn, f"Conv{len(shape) - 2}d")(shape[1], 3, 1)
        x = leaf(*shape, arrange=arrange)
        return [result.stride() for result in results(layer, x, torch.ones(layer(x).shape))]

    with runs(conv=2, conv_backward=1):
        real = strides()
    with runs(), FakeTensorMode():
        assert strides() == real


def autoencoder():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, 2, 1, padding_mode="reflect"),
        nn.Conv2d(8, 8, 2, padding="same"),
        nn.ConvTranspose2d(8, 3, 3, 2, 1, 1),
    )


def test_compiled_training_on_any_size():
    stock = autoencoder()
    ours = torch.compile(
        treadle.optimize(copy.deepcopy(stock)), backend="aot_eager", fullgraph=True, dynamic=True
    )
    for stance, shape in (("default", (2, 3, 10, 12)), ("fail_on_recompile", (5, 3, 14, 8))):
        x, incoming = leaf(*shape), torch.randn(shape)
        with torch.compiler.set_stance(stance), runs(conv=3, conv_backward=3):
            actual = results(ours, x, incoming)
        for pair in zip(actual, results(stock, x, incoming), strict=True):
            assert_close(*pair)


def exported(model, x):
    batch = torch.export.Dim("batch")
    return torch.export.export(model, (x,), dynamic_shapes=({0: batch},)).module()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("capture", "calls"),
    [
        (exported, {"packed_conv": 3}),
        (torch.jit.trace, {"packed_conv": 3}),
        (lambda model, x: torch.jit.script(model), {}),
        (lambda model, x: torch.fx.symbolic_trace(model), {}),
    ],
    ids=["export", "jit.trace", "jit.script", "fx"],
)
def test_captured_models_are_right_on_other_inputs(capture, calls):
    model, x = autoencoder(), torch.randn(5, 3, 8, 8)
    expected = model(x)
    captured = capture(treadle.optimize(model, freeze=True), torch.randn(2, 3, 8, 8))
    with runs(**calls):
        assert_close(captured(x), expected)
