"""`treadle run`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from treadle._bench.errors import BenchError
from treadle._bench.text import printable
from treadle._cli import array_files
from treadle._model import Array, TensorInfo, load

_SHOWN_VALUES = 6


def run(words: Sequence[str], options: argparse.Namespace) -> None:
    model = load(
        options.model,
        quantize=options.quantize,
        fast_math=options.fast_math,
        threads=options.threads,
    )
    if options.output is not None:
        array_files.check_target(Path(options.output), model)
    inputs = array_files.read_inputs(model, words)
    if missing := [_described(info) for info in model.inputs if info.name not in inputs]:
        raise BenchError(f"no array is given for {'; '.join(missing)}")
    outputs = model(**inputs)
    if options.output is not None:
        array_files.save_outputs(Path(options.output), outputs)
    for name, array in outputs.items():
        print(f"{printable(name)}: {array.dtype} {list(array.shape)}")
        if array.size > 0:
            print(f"  {_statistics(array)}\n  {_first_values(array)}")


def _described(info: TensorInfo) -> str:
    axes = ", ".join("any" if axis is None else str(axis) for axis in info.shape or ())
    return f"input {info.name!r}, {info.dtype} of " + (
        "any shape" if info.shape is None else f"shape [{axes}]"
    )


def _statistics(array: Array) -> str:
    finite = array[np.isfinite(array)].astype(np.float64)
    parts = []
    if finite.size > 0:
        mean = (finite / finite.size).sum()  # The plain sum may overflow.
        parts.append(f"min {finite.min():.6g}, mean {mean:.6g}, max {finite.max():.6g}")
    if finite.size < array.size:
        parts.append(f"{array.size - finite.size} not finite")
    return ", ".join(parts)


def _first_values(array: Array) -> str:
    form = "" if array.dtype.kind in "biu" else ".6g"
    values = [format(value, form) for value in array.ravel()[:_SHOWN_VALUES].tolist()]
    return " ".join(values + ["..."] * (array.size > _SHOWN_VALUES))
