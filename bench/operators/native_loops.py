"""Treadle and oneDNN on a task, each called in a C++ loop."""

import ctypes
import functools
from collections.abc import Mapping, Sequence

import numpy as np

from bench import native
from bench.operators.task import Setting, Task
from treadle._bench.contenders import Array, Contender, Entry, possible

_Sizes = ctypes.c_int64 * 8


class _Argument(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("data", ctypes.c_void_p),
        ("is_integer", ctypes.c_bool),
        ("rank", ctypes.c_int64),
        ("sizes", _Sizes),
        ("steps", _Sizes),
    )


class _Call(ctypes.Structure):
    _fields_ = (
        ("kind", ctypes.c_char_p),
        ("arguments", ctypes.POINTER(_Argument)),
        ("count", ctypes.c_int64),
    )


class _Arguments:
    """The argument of a native job. It keeps its tensors alive."""

    def __init__(self, kind: str, values: Mapping[str, Array | Setting]) -> None:
        self._tensors = {name: _as_array(value) for name, value in values.items()}
        arguments = (_Argument * len(values))()
        for index, (name, each) in enumerate(self._tensors.items()):
            steps = tuple(step // each.itemsize for step in each.strides)
            layout = each.dtype == np.int64, each.ndim, each.shape, steps
            arguments[index] = _Argument(name.encode(), each.ctypes.data, *layout)
        self._as_parameter_ = ctypes.pointer(_Call(kind.encode(), arguments, len(values)))


def _as_array(value: Array | Setting) -> Array:
    if isinstance(value, np.ndarray):
        return value
    return np.array(value, np.float32 if isinstance(value, float) else np.int64, ndmin=1)


def on_treadle(task: Task) -> Entry:
    return lambda _threads: [_contender(native.treadle(), "bench_operator", task)]


def on_onednn(task: Task, blocks: Sequence[int]) -> Entry:
    """With that many channels side by side. 0 keeps the task's layout, and 1 is channels first."""

    def enter(_threads: int) -> list[Contender]:
        way = functools.partial(_contender, native.onednn(), "bench_onednn_operator", task)
        return possible(functools.partial(way, block=block) for block in blocks)

    return enter


def _contender(library: ctypes.CDLL, maker: str, task: Task, block: int = 0) -> Contender:
    results = task.blank_results()
    settings = {**task.settings, "trains": task.pass_ != "inference", "block": block}
    job = native.Job(library, maker, _Arguments(task.kind, {**task.inputs, **results, **settings}))

    def answers() -> list[Array]:
        job.deliver()
        return [results[name] for name in task.result_names]

    return Contender(job.loop, answers, job.detail)
