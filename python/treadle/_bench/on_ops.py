"""An operation on `treadle.ops`. Like PyTorch's, it allocates its results and records a graph."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from treadle import ops
from treadle._bench.operations import EPSILON, Operation

_Backward = Callable[[Tensor, Sequence[bool]], Sequence[Tensor | None]]
"""From the output's gradient, and whether the input, the weight and the bias each need theirs."""


def on_ops(operation: Operation, input: Tensor, *state: Tensor | None) -> Tensor:
    """`state` is the weight, the bias, the running mean and the running variance."""
    if torch.is_grad_enabled():
        output: Tensor = _Recorded.apply(operation, input, *state)  # type: ignore[no-untyped-call]
        return output
    return _FORWARD[operation.family](operation, False, input, *state)[0]


class _Recorded(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, operation: Operation, *tensors: Tensor | None) -> Tensor:
        detached = (each if each is None else each.detach() for each in tensors)
        output, context.gradients = _FORWARD[operation.family](operation, True, *detached)
        return output.detach()  # Else the graph would hold itself, and wait for the collector.

    @staticmethod
    def backward(context: Any, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        needed = context.needs_input_grad[1:]
        gradients = context.gradients(*output_gradients, needed[:3])
        return None, *gradients, *[None] * (len(needed) - len(gradients))


def _norm(
    operation: Operation, trains: bool, input: Tensor, *state: Tensor | None
) -> tuple[Tensor, _Backward]:
    weight, bias, mean, variance = state
    form: dict[str, Any] = {
        "kind": operation.kind.removesuffix("_norm"),
        "groups": operation.groups,
        "activation": "relu" if operation.relu else None,
        "uses_running_statistics": operation.running_statistics,
    }
    output = torch.empty_like(input)
    results = ops.norm(
        input,
        weight,
        bias,
        epsilon=EPSILON,
        running_mean=mean,
        running_variance=variance,
        return_statistics=trains,
        out=output,
        **form,
    )

    def backward(gradient: Tensor, needed: Sequence[bool]) -> list[Tensor | None]:
        given = {"input": input, "weight": weight, "bias": bias}
        out = {
            name: torch.empty_like(tensor)
            for (name, tensor), is_needed in zip(given.items(), needed, strict=True)
            if is_needed and tensor is not None
        }
        ops.norm_backward(gradient, input, weight, bias, statistics=results[1], out=out, **form)
        return [out.get(name) for name in given]

    return output, backward


def _softmax(
    operation: Operation, _trains: bool, input: Tensor, *_: None
) -> tuple[Tensor, _Backward]:
    axis, logarithm = operation.axis, operation.kind == "log_softmax"
    output = ops.softmax(input, axis, logarithm=logarithm, out=torch.empty_like(input))

    def backward(gradient: Tensor, _needed: Sequence[bool]) -> list[Tensor]:
        out = torch.empty_like(input)
        return [ops.softmax_backward(gradient, output, axis, logarithm=logarithm, out=out)]

    return output, backward


def _pool(operation: Operation, trains: bool, input: Tensor, *_: None) -> tuple[Tensor, _Backward]:
    is_max = operation.kind == "max_pool"
    kind: Literal["max", "average"] = "max" if is_max else "average"
    (batch, channels), sizes = input.shape[:2], operation.each("output")
    if input.stride(1) == 1:
        output = input.new_empty(batch, *sizes, channels).movedim(-1, 1)
    else:
        output = input.new_empty(batch, channels, *sizes)
    form: dict[str, Any] = {
        **{field: operation.each(field) for field in ("kernel", "stride", "dilation", "padding")},
        "ceil_mode": operation.ceil_mode,
        "counts_padding": operation.counts_padding,
        "indices": torch.empty_like(output, dtype=torch.int32) if trains and is_max else None,
    }
    ops.pool(input, kind, out=output, **form)

    def backward(gradient: Tensor, _needed: Sequence[bool]) -> list[Tensor]:
        return [ops.pool_backward(gradient, input.shape, kind, out=torch.empty_like(input), **form)]

    return output, backward


def _activation(
    operation: Operation, _trains: bool, input: Tensor, *_: None
) -> tuple[Tensor, _Backward]:
    activation: Any = operation.kind
    if activation == "leaky_relu":
        activation = activation, operation.alpha
    elif activation == "clamp":
        activation = activation, operation.alpha, operation.beta

    def backward(gradient: Tensor, _needed: Sequence[bool]) -> list[Tensor]:
        out = torch.empty_like(input)
        return [ops.elementwise_backward(gradient, input, activation=activation, out=out)]

    return ops.elementwise(input, activation=activation, out=torch.empty_like(input)), backward


_FORWARD: dict[str, Callable[..., tuple[Tensor, _Backward]]] = {
    "norm": _norm,
    "softmax": _softmax,
    "pool": _pool,
    "activation": _activation,
}
