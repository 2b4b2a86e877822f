"""What the tests of convolutions share."""

import copy

import torch
from torch import nn

import treadle
from support import F32_ERROR, assert_close, runs


def channels_last(tensor):
    return tensor.movedim(1, -1).clone(memory_format=torch.contiguous_format).movedim(-1, 1)


def results(layer, x, incoming, **keywords):
    """The output, then the gradients of whatever requires one."""
    output = layer(x, **keywords)
    leaves = [leaf for leaf in (x, *layer.parameters()) if leaf.requires_grad]
    return output, *torch.autograd.grad(output, leaves, incoming.to(output.dtype))


def assert_matches(stock, x, limit=F32_ERROR, **keywords):
    """Trained and frozen, Treadle gives PyTorch's values in f64 and its strides in `x`'s type."""
    x = x.detach().requires_grad_()
    exact_layer = copy.deepcopy(stock).double()
    incoming = torch.randn_like(stock(x, **keywords))
    exact = results(exact_layer, x.double(), incoming, **keywords)
    models = results(stock, x, incoming, **keywords)
    ours = treadle.optimize(copy.deepcopy(stock))
    with runs(conv=1, conv_backward=1):
        trained = results(ours, x, incoming, **keywords)
    treadle.optimize(ours, freeze=True)(x, **keywords)
    with runs(packed_conv=1, conv_backward=1):
        frozen = results(ours, x, incoming, **keywords)
    for own in (trained, frozen):
        for actual, expected, model in zip(own, exact, models, strict=False):
            assert_close(actual, expected, limit)
            assert actual.dtype is model.dtype
            assert strides(actual) == strides(model)


def strides(tensor):
    """Those of the axes on which they matter."""
    return [step for step, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.SiLU(inplace=True),
            nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False),
        )
        self.shortcut = nn.Identity() if stride == 1 else nn.Conv2d(inputs, outputs, 1, stride)

    def forward(self, x):
        y = self.body(x)
        y += self.shortcut(x)
        return y.tanh()


def resnet():
    """Six convolutions and a Linear. Its activations are smooth, so no rounding flips a branch."""
    return nn.Sequential(
        nn.Conv2d(3, 32, 7, 2, 3),
        Block(32, 32, 1),
        Block(32, 48, 2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(48, 10),
    )
