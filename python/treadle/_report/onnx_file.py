"""`report` and `treadle bench`, for an ONNX file. Nothing here imports PyTorch."""

import functools
import importlib.util
import os
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from treadle import _native
from treadle._bench import timing
from treadle._bench.errors import BenchError, CannotRunError, refusing
from treadle._model import Array, Model, Step, by_name, load
from treadle._report import made_up
from treadle._report.array_error import array_error
from treadle._report.file_data import FileReport

_TIMING_SECONDS = 0.5
_MOST_PROFILES = 9

_Call = Callable[[], list[Array]]


def file_report(
    path: str | os.PathLike[str],
    arrays: Sequence[ArrayLike],
    named: Mapping[str, ArrayLike],
    *,
    quantize: str | None,
    fast_math: bool,
) -> FileReport:
    def inputs_for(model: Model) -> dict[str, Array]:
        try:
            return made_up.completed(model.inputs, by_name(model, arrays, named), {}, {})
        except BenchError as error:
            raise ValueError(str(error)) from None

    return measure(os.fspath(path), inputs_for, quantize, fast_math, None)


def measure(
    path: str,
    inputs_for: Callable[[Model], dict[str, Array]],
    quantize: str | None,
    fast_math: bool,
    threads: int | None,
) -> FileReport:
    threads = threads or _native.model_threads()
    model, load_seconds = timing.timed(
        functools.partial(load, path, quantize=quantize, fast_math=fast_math, threads=threads)
    )
    inputs = inputs_for(model)
    ours = _call_of(model, inputs)
    answers, first_call_seconds = timing.timed(ours)
    is_random = _error(ours(), answers) != 0
    remarks = ["Its answers are random, so they are not compared."] if is_random else []
    error = rounding_error = None
    if (quantize or fast_math) and not is_random:
        in_float = _call_of(load(path, threads=threads), inputs)()
        answers, rounding_error = in_float, _error(answers, in_float)
    loops = [timing.python_loop(ours)]
    try:
        theirs, expected = _onnxruntime(path, inputs, threads)
    except CannotRunError as refusal:
        remarks.append(f"Not compared with ONNX Runtime: {refusal}")
    else:
        error = None if is_random else _error(answers, expected)
        loops.append(timing.python_loop(theirs, pool="onnxruntime"))
    seconds, *rival = map(statistics.median, timing.alternate(loops, _TIMING_SECONDS))
    return FileReport(
        path=path,
        settings={"quantize": quantize, "fast_math": fast_math, "threads": threads},
        input_shapes={info.name: inputs[info.name].shape for info in model.inputs},
        load_seconds=load_seconds,
        first_call_seconds=first_call_seconds,
        treadle_seconds=seconds,
        onnxruntime_seconds=rival[0] if rival else None,
        error=error,
        rounding_error=rounding_error,
        steps=_typical_steps(model, inputs, seconds),
        remark=" ".join(remarks),
    )


def _call_of(model: Model, inputs: Mapping[str, Array]) -> _Call:
    def call() -> list[Array]:
        outputs = model(**inputs)
        return [outputs[info.name] for info in model.outputs]

    return call


def _error(actual: Iterable[Array], expected: Iterable[Array]) -> float:
    return max(map(array_error, actual, expected), default=0.0)


def _typical_steps(model: Model, inputs: Mapping[str, Array], seconds: float) -> tuple[Step, ...]:
    """Of the run whose total is the median."""
    count = int(np.clip(_TIMING_SECONDS / seconds, 1, _MOST_PROFILES))
    runs = [model.profile(**inputs) for _ in range(count)]
    runs.sort(key=lambda steps: sum(step.seconds for step in steps))
    return tuple(runs[count // 2])


def _onnxruntime(path: str, inputs: Mapping[str, Array], threads: int) -> tuple[_Call, list[Array]]:
    """Its call, and its answers."""
    if importlib.util.find_spec("onnxruntime") is None:
        raise CannotRunError("it is not installed; run: pip install onnxruntime")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It would report to its makers.
    with refusing():
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # Its errors come as exceptions too.
        # Otherwise it prints to standard output when it retries.
        session = onnxruntime.InferenceSession(
            path, options, providers=["CPUExecutionProvider"], enable_fallback=False
        )
        call: _Call = functools.partial(session.run, None, dict(inputs))
        return call, call()
