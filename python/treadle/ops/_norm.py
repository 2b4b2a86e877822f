from collections.abc import Mapping
from typing import Literal, TypeAlias

from treadle import _native
from treadle._native import DataType
from treadle.ops._arrays import Activation, Array, allocator, common_type
from treadle.ops._gradients import by_name, gradient_targets

_Kind: TypeAlias = Literal["layer", "rms", "group", "batch"]


def norm(
    input: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    kind: _Kind = "layer",
    epsilon: float = 1e-5,
    groups: int = 1,
    activation: Activation = None,
    residual: Array | None = None,
    preactivation: Array | None = None,
    running_mean: Array | None = None,
    running_variance: Array | None = None,
    uses_running_statistics: bool = False,
    momentum: float = 0.1,
    return_statistics: bool = False,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """Returns `activation((input - mean) / sqrt(variance + epsilon) * weight + bias + residual)`.

    Args:
        input: Of shape [..., features] for a layer norm or an RMS norm, and otherwise
            [batch, channels, ...].
        weight: Of shape [features] or [channels], like the bias.
        groups: Of a group norm. One for each channel makes an instance norm.
        running_mean: With `running_variance`, a batch norm's running statistics. They are updated
            in place, and `momentum` is the batch's share of the new ones.
        uses_running_statistics: A batch norm takes those, rather than the batch's own, and leaves
            them as they are.
        return_statistics: Returns `(output, (mean, inverse_deviation))`, for `norm_backward`. Both
            are float32. An RMS norm's mean is None.

    The other keywords are those of `linear`.
    """
    form = (kind, epsilon, groups, activation, uses_running_statistics, momentum)
    target = allocator(common_type(input=input)) if out is None else out
    statistic = allocator(DataType.f32) if return_statistics else None
    output, mean, inverse_deviation = _native.norm(
        form,
        (input, weight, bias, residual),
        (running_mean, running_variance),
        (target, preactivation, None if kind == "rms" else statistic, statistic),
        threads,
    )
    return (output, (mean, inverse_deviation)) if return_statistics else output


def norm_backward(
    output_gradient: Array,
    input: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    statistics: tuple[Array | None, Array],
    kind: _Kind = "layer",
    groups: int = 1,
    activation: Activation = None,
    preactivation: Array | None = None,
    uses_running_statistics: bool = False,
    out: Mapping[str, Array | None] | None = None,
    accumulate: bool = False,
    threads: int | None = None,
) -> dict[str, Array]:
    """Returns the gradients of `norm` by name: "input", and "weight" and "bias" if those are given.

    Args:
        statistics: What `norm` returned with `return_statistics`.
        preactivation: What `norm` wrote there. Needed if it had both an activation and a residual.
            After ReLU or a clamp, its output serves too.

    `out` and `accumulate` are those of `linear_backward`, and the rest those of the forward call.
    """
    form = (kind, 0.0, groups, activation, uses_running_statistics, 0.0)
    given = {"input": input, "weight": weight, "bias": bias}
    if out is None:
        out = {name: None for name, array in given.items() if array is not None}
    parameter = next(array for array in (weight, bias, input) if array is not None)
    targets = gradient_targets(output_gradient, input, parameter, out, accumulate)
    mean, inverse_deviation = statistics
    inputs = (output_gradient, input, weight, bias, mean, inverse_deviation, preactivation)
    return by_name(_native.norm_backward(form, inputs, targets, accumulate, threads))
