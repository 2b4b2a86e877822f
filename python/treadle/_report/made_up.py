"""Inputs for a model that is only to be timed."""

from collections.abc import Mapping, Sequence

import numpy as np

from treadle._bench.errors import BenchError
from treadle._model import Array, TensorInfo

_USUAL_SIZE = 64

Shape = tuple[int, ...]


def completed(
    infos: Sequence[TensorInfo],
    given: Mapping[str, Array],
    sizes: Mapping[str, int],
    shapes: Mapping[str, Shape],
) -> dict[str, Array]:
    """The given inputs, and made-up others. Axes of one name get one size."""
    axes = sorted({axis for info in infos for axis in info.shape or () if isinstance(axis, str)})
    for axis in sizes.keys() - axes:
        raise BenchError(f"no input has an axis {axis!r}; the named axes are {axes}")
    names = [info.name for info in infos]
    for name in shapes.keys() - names:
        raise BenchError(f"there is no input {name!r}; expected {names}")
    shapes = {**shapes, **{name: np.shape(array) for name, array in given.items()}}
    known = {
        axis: size
        for info in infos
        for axis, size in zip(info.shape or (), shapes.get(info.name, ()), strict=False)
        if isinstance(axis, str)
    } | dict(sizes)
    random = np.random.default_rng(0)
    arrays = dict(given)
    for info in infos:
        if info.name not in arrays:
            shape = shapes[info.name] if info.name in shapes else _shape(info, known)
            arrays[info.name] = _values(info, shape, random)
    return arrays


def _shape(info: TensorInfo, known: dict[str, int]) -> Shape:
    if info.shape is None:
        raise BenchError(f"the file gives input {info.name!r} no shape, so it cannot be made up")
    shape = []
    for place, axis in enumerate(info.shape):
        guess = 1 if place == 0 or "batch" in str(axis).lower() else _USUAL_SIZE
        if isinstance(axis, str):
            shape.append(guess if axis == "?" else known.setdefault(axis, guess))
        else:
            shape.append(guess if axis is None else axis)
    return tuple(shape)


def _values(info: TensorInfo, shape: Shape, random: np.random.Generator) -> Array:
    """A 1 is valid as a token, a mask, a kind of token and a length."""
    try:
        if info.dtype.kind in "biu":
            return np.ones(shape, info.dtype)
        return np.asarray(random.standard_normal(shape, np.float32), info.dtype)
    except ValueError as error:
        raise BenchError(f"input {info.name!r} cannot have the shape {list(shape)}") from error
