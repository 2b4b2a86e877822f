"""Treadle and oneDNN on prepared weights, each called in a C++ loop."""

import ctypes
import functools
from typing import Literal

from bench import arrays, native, preload
from bench.linear.layer import Layer
from treadle._bench import contenders
from treadle._bench.contenders import Array, Contender, Entry

Precision = Literal["f32", "bf16", "fast-math"]


class _Call(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("rows", "in_features", "out_features")),
        *((name, ctypes.c_void_p) for name in ("input", "weight", "bias", "output")),
        *((name, ctypes.c_bool) for name in ("bf16", "fast_math")),
    )


class Call:
    """The argument of a native job, with an output of its own."""

    def __init__(self, layer: Layer, precision: Precision) -> None:
        bf16 = precision == "bf16"
        factors = [arrays.to_bf16(each) if bf16 else each for each in (layer.input, layer.weight)]
        self._output = arrays.blank(layer.output_shape, factors[0].dtype)
        self._tensors = [*factors, layer.bias, self._output]
        addresses = [tensor.ctypes.data for tensor in self._tensors]
        call = _Call(
            *layer.input.shape, len(layer.weight), *addresses, bf16, precision == "fast-math"
        )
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
        library = preload.onednn()
        assert library is not None
        call = Call(layer, precision)
        job = native.Job(library, "bench_onednn_linear", call, as_matmul)
        return Contender(job.loop, call.answers, job.detail)

    def enter(_threads: int) -> list[Contender]:
        return contenders.possible(functools.partial(way, as_matmul) for as_matmul in (False, True))

    return enter
