"""Treadle and oneDNN on prepared weights, each called in a C++ loop."""

import ctypes
import functools

from bench import arrays, int8, native
from bench.linear.layer import Layer
from bench.native import PRECISIONS, Precision
from treadle._bench import contenders
from treadle._bench.contenders import Array, Contender, Entry


class _Call(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("rows", "in_features", "out_features")),
        *((name, ctypes.c_void_p) for name in ("input", "weight", "bias", "output")),
        ("precision", ctypes.c_uint8),
    )


class Call:
    """The argument of a native job, with an output of its own."""

    def __init__(self, layer: Layer, precision: Precision) -> None:
        *factors, self._output = int8.tensors(
            layer.input, layer.weight, layer.output_shape, precision
        )
        self._tensors = [*factors, layer.bias, self._output]
        addresses = [tensor.ctypes.data for tensor in self._tensors]
        call = _Call(*layer.input.shape, len(layer.weight), *addresses, PRECISIONS.index(precision))
        self._as_parameter_ = ctypes.pointer(call)

    def answers(self) -> list[Array]:
        return [arrays.to_f32(self._output)]


def treadle(layer: Layer, precision: Precision) -> Entry:
    def enter(_threads: int) -> list[Contender]:
        call = Call(layer, precision)
        return [Contender(native.Job(native.treadle(), "bench_linear", call).loop, call.answers)]

    return enter


def onednn(layer: Layer, precision: Precision) -> Entry:
    def way(as_matmul: bool) -> Contender:
        call = Call(layer, precision)
        job = native.Job(native.onednn(), "bench_onednn_linear", call, as_matmul)
        return Contender(job.loop, call.answers, job.detail)

    def enter(_threads: int) -> list[Contender]:
        return contenders.possible(functools.partial(way, as_matmul) for as_matmul in (False, True))

    return enter
