"""What the problems of norms, softmax, pooling and activations mean."""

import math
import re
from dataclasses import dataclass

from treadle._bench import conv_sizes
from treadle._bench.errors import UnsupportedError, WorkloadError
from treadle._bench.problem import Problem

DRIVERS = ("bnorm", "gnorm", "lnorm", "softmax", "pool", "eltwise")
EPSILON = 1e-5
"""Of every norm, since its value takes no time."""

_MOST_AXES = 8
_FEWEST_VALUES = 4
_FLAGS = {"bnorm": "CHSGR", "gnorm": "CHS", "lnorm": "CHSM"}
"""S is oneDNN 2's scale and shift in one."""
_SOFTMAXES = {
    **dict.fromkeys(("softmax", "accurate", "inf_as_zero", "accurate_inf_as_zero"), "softmax"),
    **dict.fromkeys(("logsoftmax", "log"), "log_softmax"),
}
_AVERAGE_COUNTS_PADDING = {
    **dict.fromkeys(("avg_p", "avg_include_padding"), True),
    **dict.fromkeys(("avg_np", "avg_exclude_padding"), False),
}
_ACTIVATIONS = {
    "gelu_erf": "gelu",
    "gelu_tanh": "gelu_tanh",
    "gelu": "gelu_tanh",
    "tanh": "tanh",
    "logistic": "sigmoid",
}
"""Those without parameters."""


@dataclass(frozen=True)
class Operation:
    kind: str
    """Such as `rms_norm`, `log_softmax`, `max_pool` or `gelu`."""
    shape: tuple[int, ...]
    """Of the input. An image's channels are its second axis."""
    # Of a norm.
    weight: bool = False
    bias: bool = False
    groups: int = 1
    running_statistics: bool = False
    relu: bool = False
    # Of a softmax.
    axis: int = 0
    # Of a pool.
    axes: tuple[conv_sizes.Axis, ...] = ()
    ceil_mode: bool = False
    counts_padding: bool = True
    # The slope of a leaky ReLU, or the bounds of a clamp.
    alpha: float = 0
    beta: float = 0

    @property
    def family(self) -> str:
        last = self.kind.rpartition("_")[2]
        return last if last in ("norm", "softmax", "pool") else "activation"

    @property
    def takes_images(self) -> bool:
        """Whether the place of its channels in memory matters."""
        by_channel = self.kind in ("batch_norm", "group_norm") or self.family == "pool"
        return len(self.shape) > 2 and (by_channel or self.axis == 1)

    def each(self, field: str) -> tuple[int, ...]:
        return tuple(getattr(axis, field) for axis in self.axes)


def operation(problem: Problem) -> Operation:
    if problem.operator == "pool":
        result = _pool(problem)
    elif problem.operator == "softmax":
        result = _softmax(problem)
    elif problem.operator == "eltwise":
        result = _activation(problem)
    else:
        result = _norm(problem)
    problem.check_elements(math.prod(result.shape))
    return result


def _norm(problem: Problem) -> Operation:
    driver = problem.operator
    flags = problem.options.get("flags", "").upper().replace("NONE", "")
    if others := set(flags) - set(_FLAGS[driver]):
        raise UnsupportedError(problem.place, f"{driver} with the flag {min(others)}")
    groups = problem.sizes.get("g", 1)
    if driver == "lnorm":
        kind, shape = "rms_norm" if "M" in flags else "layer_norm", _plain_shape(problem)
        values = shape[-1]
    elif driver == "gnorm":
        kind, shape = "group_norm", _image_shape(problem, "g")
        if shape[1] % groups:
            raise WorkloadError(problem.place, f"g is {groups}; it must divide ic")
        values = math.prod(shape[1:]) // groups
    else:
        kind, shape = "batch_norm", _image_shape(problem)
        values = math.prod(shape) // shape[1]
    if values < _FEWEST_VALUES and "G" not in flags:
        # Its results are mostly rounding.
        reason = f"a norm over fewer than {_FEWEST_VALUES} values, which cannot be checked"
        raise UnsupportedError(problem.place, reason)
    return Operation(
        kind,
        shape,
        weight="C" in flags or "S" in flags,
        bias="H" in flags or "S" in flags,
        groups=groups,
        running_statistics="G" in flags,
        relu="R" in flags,
    )


def _softmax(problem: Problem) -> Operation:
    shape, axis = _plain_shape(problem), problem.options.get("axis", "1")
    if not re.fullmatch("[0-9]{1,18}", axis):
        raise WorkloadError(problem.place, f"--axis is {axis[:60]!r}; expected an integer")
    if int(axis) >= len(shape):  # benchdnn skips these too, so that lists of axes can be given.
        raise UnsupportedError(problem.place, "a softmax along an axis that its shape lacks")
    name = _algorithm(problem, "softmax")
    if name not in _SOFTMAXES:
        raise _unknown_algorithm(problem, name)
    return Operation(_SOFTMAXES[name], shape, axis=int(axis))


def _pool(problem: Problem) -> Operation:
    name = _algorithm(problem, "max")
    if name != "max" and name not in _AVERAGE_COUNTS_PADDING:
        raise _unknown_algorithm(problem, name)
    problem.check_keys(required=("ic",), optional=("mb", *conv_sizes.AXIS_KEYS))
    axes = conv_sizes.axes(problem)
    ceil_mode = any(axis.padding != axis.padding_end for axis in axes)
    for axis in axes:
        if name != "max" and axis.dilation > 1:
            raise UnsupportedError(problem.place, "a dilated average")
        if 2 * axis.padding > axis.kernel:
            raise UnsupportedError(problem.place, "a pool padded by over half of its kernel")
        if ceil_mode and _outputs_in_ceil_mode(axis) != axis.output:
            raise UnsupportedError(problem.place, "a pool whose padding PyTorch cannot express")
    return Operation(
        "max_pool" if name == "max" else "average_pool",
        (problem.sizes.get("mb", 2), problem.sizes["ic"], *(axis.input for axis in axes)),
        axes=axes,
        ceil_mode=ceil_mode,
        counts_padding=_AVERAGE_COUNTS_PADDING.get(name, True),
    )


def _outputs_in_ceil_mode(axis: conv_sizes.Axis) -> int:
    """The last window may pass the padding, but must not start in it."""
    room = axis.input + 2 * axis.padding - (axis.kernel - 1) * axis.dilation - 1
    steps = -(-room // axis.stride)
    return steps + (steps * axis.stride < axis.input + axis.padding)


def _activation(problem: Problem) -> Operation:
    shape = _plain_shape(problem)
    name = re.sub("_(use_dst_for_bwd|dst)$", "", _algorithm(problem, "relu"))
    alpha, beta = _real(problem, "alpha"), _real(problem, "beta")
    match name:
        case "relu" if math.isfinite(alpha):
            return Operation("leaky_relu" if alpha else "relu", shape, alpha=alpha)
        case "clip" | "clip_v2" if alpha < beta:
            return Operation("clamp", shape, alpha=alpha, beta=beta)
        case "bounded_relu" if alpha > 0:
            return Operation("clamp", shape, beta=alpha)
        case "swish" if alpha == 1:
            return Operation("silu", shape)
        case "hardswish" | "hardsigmoid" if abs(alpha - 1 / 6) < 1e-3 and beta == 0.5:
            return Operation(name, shape)
        case "hardswish" if alpha == beta == 0:  # In oneDNN 2, it has no parameters.
            return Operation(name, shape)
        case "relu" | "clip" | "clip_v2" | "bounded_relu" | "swish" | "hardswish" | "hardsigmoid":
            raise UnsupportedError(problem.place, f"{name} with alpha {alpha:g} and beta {beta:g}")
    if name not in _ACTIVATIONS:
        raise _unknown_algorithm(problem, name)
    return Operation(_ACTIVATIONS[name], shape)


def _algorithm(problem: Problem, default: str) -> str:
    """Without the primitive's name, which a log puts in front."""
    return re.sub("^(eltwise|pooling|softmax)_", "", problem.options.get("alg", default).lower())


def _unknown_algorithm(problem: Problem, name: str) -> UnsupportedError:
    return UnsupportedError(problem.place, f"{problem.operator} with the algorithm {name[:60]!r}")


def _real(problem: Problem, key: str) -> float:
    given = problem.options.get(key, "0")
    try:
        return float(given)
    except ValueError:
        raise WorkloadError(
            problem.place, f"--{key} is {given[:60]!r}; expected a number"
        ) from None


def _plain_shape(problem: Problem) -> tuple[int, ...]:
    if len(problem.factors) != 1:
        raise WorkloadError(problem.place, "expected one shape, as in 8x128x768")
    [shape] = problem.factors
    if len(shape) > _MOST_AXES:
        raise UnsupportedError(problem.place, f"{problem.operator} with over {_MOST_AXES} axes")
    if 0 in shape:
        raise UnsupportedError(problem.place, "a size is 0; expected 1 or more")
    return shape


def _image_shape(problem: Problem, *other_keys: str) -> tuple[int, ...]:
    problem.check_keys(required=("ic",), optional=("mb", "id", "ih", "iw", *other_keys))
    problem.check_positive()
    given = problem.sizes
    letters = conv_sizes.axis_letters(given) if given.keys() & {"id", "ih", "iw"} else ""
    return given.get("mb", 2), given["ic"], *(given.get(f"i{each}", 1) for each in letters)
