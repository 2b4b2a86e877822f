"""The `out` and the result of `linear_backward`, `conv_backward` and `norm_backward`."""

from collections.abc import Mapping

from treadle.ops._arrays import Array, allocator, common_type

_NAMES = ("input", "weight", "bias", "residual")


def gradient_targets(
    output_gradient: Array,
    input: Array,
    weight: Array,
    out: Mapping[str, Array | None] | None,
    accumulate: bool,
) -> tuple[object, ...]:
    input_type, weight_type = common_type(input=input), common_type(weight=weight)
    output_type = common_type(output_gradient=output_gradient)
    types = dict(zip(_NAMES, (input_type, weight_type, weight_type, output_type), strict=True))
    if out is None:
        out = dict.fromkeys(("input", "weight", "bias"))
    targets = dict.fromkeys(_NAMES)
    for name, array in out.items():
        if name not in _NAMES:
            raise ValueError(f"out has the key {name!r}, expected any of {', '.join(_NAMES)}")
        if accumulate and array is None and name in ("weight", "bias"):
            raise ValueError(f"accumulate is set, but out has no array for {name!r} to add to")
        targets[name] = allocator(types[name]) if array is None else array
    return tuple(targets.values())


def by_name(gradients: tuple[Array | None, ...]) -> dict[str, Array]:
    return {name: array for name, array in zip(_NAMES, gradients, strict=True) if array is not None}
