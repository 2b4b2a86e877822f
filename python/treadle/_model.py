"""Models from ONNX files. Nothing here imports PyTorch or the onnx package."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from treadle import _native

Array = NDArray[Any]


class TensorInfo(NamedTuple):
    """An input or an output, as the file describes it."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...] | None
    """An axis that depends on the call has a name, or None. Some files give no shape at all."""


class Step(NamedTuple):
    label: str
    """Of the node, or of the first of those that were fused."""
    operation: str
    kernel: str
    shape: tuple[int, ...]
    seconds: float


class Model:
    """What `treadle.load` returns. Any number of threads can call it at once."""

    def __init__(self, native: _native.Model) -> None:
        self._native = native
        self.inputs = tuple(TensorInfo(n, _dtype(t), shape) for n, t, shape in native.inputs())
        self.outputs = tuple(TensorInfo(n, _dtype(t), shape) for n, t, shape in native.outputs())
        self.metadata: Mapping[str, str] = native.metadata()
        self._input_names = [each.name for each in self.inputs]
        self._output_names = [each.name for each in self.outputs]

    def __call__(self, /, *arrays: ArrayLike, **named: ArrayLike) -> dict[str, Array]:
        """Takes the inputs by position or by name, and gives the outputs in the file's order."""
        outputs = self._native.run(self._ordered(arrays, named), _allocate, _view)
        return dict(zip(self._output_names, outputs, strict=True))

    def profile(self, /, *arrays: ArrayLike, **named: ArrayLike) -> list[Step]:
        """Runs it once, and times each step."""
        return [Step(*step) for step in self._native.profile(self._ordered(arrays, named))]

    def __repr__(self) -> str:
        return f"<treadle.Model from {self._input_names} to {self._output_names}>"

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self  # It never changes.

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a treadle.Model cannot be pickled, since its weights are packed for this CPU; "
            "send the file's path, and call treadle.load there"
        )

    def _ordered(self, arrays: tuple[ArrayLike, ...], named: dict[str, ArrayLike]) -> list[Array]:
        try:
            values = [*arrays, *map(named.__getitem__, self._input_names[len(arrays) :])]
        except KeyError:
            values = None
        if values is None or not len(arrays) + len(named) == len(values) == len(self.inputs):
            raise TypeError(f"{self._mistake(len(arrays), named)}; expected {self._input_names}")
        return list(map(_checked, self.inputs, values))

    def _mistake(self, positional: int, named: Mapping[str, object]) -> str:
        if positional > len(self.inputs):
            return f"there are {positional} inputs"
        for name in named:
            if name not in self._input_names:
                return f"there is no input {name!r}"
            if name in self._input_names[:positional]:
                return f"input {name!r} is given twice"
        missing = next(name for name in self._input_names[positional:] if name not in named)
        return f"input {missing!r} is missing"


def load(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview,
    *,
    quantize: str | None = None,
    fast_math: bool = False,
    threads: int | None = None,
) -> Model:
    """Loads an ONNX model.

    Args:
        source: A path, or the file's bytes.
        quantize: "int8" runs the layers whose weights are floats in 8 bits, with no calibration.
            "int4" also keeps the weights of linear layers in 4 bits, which errs far more.
        fast_math: Whether float32 products may be rounded to bfloat16, on a CPU that gains by it.
        threads: The most that one call uses. By default, all that the process may use.

    Raises:
        ValueError: With all that is not supported, or with what is wrong with the file.
        OSError: If the file cannot be opened.
    """
    if isinstance(source, bytes | bytearray | memoryview):
        return Model(_native.load_bytes(source, quantize, bool(fast_math), threads))
    path = os.fspath(source)
    os.stat(path)  # noqa: PTH116  For Python's own kinds of error.
    return Model(_native.load_file(path, quantize, bool(fast_math), threads))


def by_name(
    model: Model, arrays: Sequence[ArrayLike], named: Mapping[str, ArrayLike]
) -> dict[str, Array]:
    """Checks some of a call's inputs, as the call would."""
    names = model._input_names
    if len(arrays) > len(names) or named.keys() - names[len(arrays) :]:
        raise TypeError(f"{model._mistake(len(arrays), named)}; expected {names}")
    given = dict(zip(names, arrays, strict=False)) | dict(named)
    return {
        each.name: _checked(each, given[each.name]) for each in model.inputs if each.name in given
    }


@functools.cache
def _dtype(name: str) -> np.dtype[Any]:
    if name == "bf16":
        import ml_dtypes  # NumPy lacks the type.

        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    kinds = {"f": "float", "s": "int", "u": "uint", "b": "b"}
    return np.dtype(kinds[name[0]] + name[1:])


def _allocate(shape: tuple[int, ...], type_name: str) -> Array:
    return np.empty(shape, _dtype(type_name))


def _view(
    shape: tuple[int, ...], type_name: str, data: memoryview, strides: tuple[int, ...]
) -> Array:
    return np.ndarray(shape, _dtype(type_name), data, 0, strides)


def _checked(info: TensorInfo, value: ArrayLike) -> Array:
    """Python's own numbers and lists take the input's type, if that keeps their kind."""
    array = np.asarray(value)
    if array.dtype != info.dtype:
        kinds = "biuf" if info.dtype.kind not in "biu" else "biu"
        if hasattr(value, "dtype") or (array.size > 0 and array.dtype.kind not in kinds):
            raise TypeError(f"input {info.name!r} has type {array.dtype}, expected {info.dtype}")
        return np.asarray(value, info.dtype)
    return array if array.flags.aligned else array.copy()
