"""`treadle bench`, for an ONNX file."""

import argparse
import dataclasses
import json
import math
import mmap
import re
from collections.abc import Sequence
from pathlib import Path

from treadle import _native
from treadle._bench.errors import BenchError, WrongAnswerError
from treadle._cli import array_files
from treadle._model import Array, Model
from treadle._report import made_up, onnx_file
from treadle._report.file_data import FileReport

_TOLERANCE = 1e-2
"""A file may compute in 16 bits, and runtimes differ in where they round."""
_QUANTIZED_FILE_TOLERANCE = 0.2
"""There, a difference in the last bit can change an integer, and later layers magnify that."""
_VERSION_TAG = b"\x08"
"""ONNX files start with it, and no log or batch file does."""


def is_asked(words: Sequence[str]) -> bool:
    if not words:
        return False
    if words[0].lower().endswith(".onnx"):
        return True
    try:
        if not Path(words[0]).is_file():  # Reading from a pipe would use it up.
            return False
        with Path(words[0]).open("rb") as stream:
            return stream.read(1) == _VERSION_TAG
    except OSError:
        return False


def run(words: Sequence[str], options: argparse.Namespace) -> None:
    path, *arrays = words
    sizes = {axis: size for axis, (size,) in _parsed("--size", options.size, "AXIS=N", "").items()}
    shapes = _parsed("--shape", options.shape, "NAME=1x3x224x224", "(?:[x,][0-9]{1,18})*")
    guesses: list[str] = []

    def inputs_for(model: Model) -> dict[str, Array]:
        given = array_files.read_inputs(model, arrays)
        inputs = made_up.completed(model.inputs, given, sizes, shapes)
        guesses.extend(f"{name} {list(inputs[name].shape)}" for name in inputs if name not in given)
        return inputs

    try:
        report = onnx_file.measure(
            path, inputs_for, options.quantize, options.fast_math, options.threads
        )
    except _native.Error as error:
        if not guesses:
            raise
        advice = "use --size, --shape or .npy files for others"
        raise BenchError(
            f"{error}. The made-up inputs were {', '.join(guesses)}; {advice}"
        ) from error
    print(_as_json(report) if options.json else report)
    if report.error is not None and report.error > (tolerance := _tolerance(path)):
        raise WrongAnswerError(
            f"the answers differ from ONNX Runtime's by {report.error:.1e}; "
            f"{tolerance:.0e} is allowed"
        )


def _parsed(option: str, words: Sequence[str], form: str, more: str) -> dict[str, made_up.Shape]:
    """Each word has a name and a size. `more` matches any further sizes."""
    parsed = {}
    for word in words:
        if not (match := re.fullmatch(f"(.+)=([0-9]{{1,18}}{more})", word, re.DOTALL)):
            raise BenchError(f"{option} is {word!r}, expected {form}")
        parsed[match[1]] = tuple(map(int, re.split("[x,]", match[2])))
    return parsed


def _tolerance(path: str) -> float:
    with Path(path).open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        rounds_values = content.find(b"QuantizeLinear") >= 0
    return _QUANTIZED_FILE_TOLERANCE if rounds_values else _TOLERANCE


def _as_json(report: FileReport) -> str:
    """JSON has no infinity, which is the error of a wrong shape."""
    fields = {
        name: "inf" if value == math.inf else value
        for name, value in dataclasses.asdict(report).items()
    }
    steps = [step._asdict() for step in report.steps]
    return json.dumps(fields | {"speedup": report.speedup, "steps": steps}, indent=2)
