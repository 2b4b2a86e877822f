"""An operation as a module of PyTorch's, with tensors on which its answers can be compared."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from treadle._bench.operations import EPSILON, Operation
from treadle._bench.torch_calls import Call


class Function(nn.Module):
    """Of these four tensors, it has those that its operation names."""

    weight: Tensor | None
    bias: Tensor | None
    mean: Tensor | None
    variance: Tensor | None

    def __init__(self, operation: Operation) -> None:
        super().__init__()
        self.operation = operation
        self.compute: Callable[..., Tensor] = in_pytorch
        size = 0
        if operation.family == "norm":
            size = operation.shape[-1 if operation.kind in ("layer_norm", "rms_norm") else 1]
        self.weight = nn.Parameter(_near(1, size)) if operation.weight else None
        self.bias = nn.Parameter(_near(0, size)) if operation.bias else None
        self.register_buffer("mean", _near(0, size) if operation.running_statistics else None)
        self.register_buffer("variance", _near(1, size) if operation.running_statistics else None)

    def forward(self, input: Tensor) -> Tensor:
        return self.compute(self.operation, input, self.weight, self.bias, self.mean, self.variance)


def seeded(operation: Operation) -> Call:
    """No value lies on a kink, where rounding or a convention would decide on the gradient."""
    input = torch.randn(operation.shape)
    if operation.relu:
        input += 2 * input.sign()
    elif operation.family == "activation":
        input *= 2
        for kink in {0, -3, 3, operation.alpha, operation.beta}:
            input.masked_fill_(input.bfloat16() == kink, 0.7071)
    return Call(Function(operation), (input,))


def _near(value: float, size: int) -> Tensor:
    return torch.empty(size).uniform_(value - 0.1, value + 0.1)


def in_pytorch(
    operation: Operation,
    input: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    mean: Tensor | None = None,
    variance: Tensor | None = None,
) -> Tensor:
    match operation.kind:
        case "layer_norm":
            return functional.layer_norm(input, input.shape[-1:], weight, bias, EPSILON)
        case "rms_norm":
            output = functional.rms_norm(input, [input.shape[-1]], weight, EPSILON)
            return output if bias is None else output + bias
        case "group_norm":
            return functional.group_norm(input, operation.groups, weight, bias, EPSILON)
        case "batch_norm":
            trains = not operation.running_statistics
            output = functional.batch_norm(input, mean, variance, weight, bias, trains, eps=EPSILON)
            return output.relu_() if operation.relu else output
        case "softmax":
            return input.softmax(operation.axis)
        case "log_softmax":
            return input.log_softmax(operation.axis)
        case "max_pool" | "average_pool":
            return _pool(operation, input)
        case "leaky_relu":
            return functional.leaky_relu(input, operation.alpha)
        case "clamp":
            return functional.hardtanh(input, operation.alpha, operation.beta)
        case "gelu_tanh":
            return functional.gelu(input, approximate="tanh")
    activation: Callable[[Tensor], Tensor] = getattr(functional, operation.kind)
    return activation(input)


def _pool(operation: Operation, input: Tensor) -> Tensor:
    window = map(operation.each, ("kernel", "stride", "padding"))
    is_max = operation.kind == "max_pool"
    pool: Callable[..., Tensor] = getattr(
        functional, f"{'max' if is_max else 'avg'}_pool{len(operation.axes)}d"
    )
    if is_max:
        return pool(input, *window, operation.each("dilation"), operation.ceil_mode)
    return pool(input, *window, operation.ceil_mode, operation.counts_padding)
