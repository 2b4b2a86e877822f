"""Treadle and oneDNN on channels-last tensors, each called in a C++ loop."""

import ctypes
from collections.abc import Callable

from bench import arrays, int8, native
from bench.conv import reference
from bench.conv.layer import Layer
from bench.native import PRECISIONS, Precision
from treadle._bench.contenders import Array, Contender, Entry
from treadle._bench.conv_sizes import Axis

_TENSORS = "input", "weight", "bias", "output"
_GRADIENTS = "output_gradient", "input_gradient", "weight_gradient"


class _Call(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("batch", "groups", "in_channels", "out_channels")),
        ("rank", ctypes.c_int64),
        ("axes", ctypes.c_int64 * len(Axis._fields) * 3),
        *((name, ctypes.c_void_p) for name in (*_TENSORS, *_GRADIENTS)),
        ("precision", ctypes.c_uint8),
    )


class _Argument:
    """The argument of a native job. It keeps its tensors alive."""

    def __init__(self, layer: Layer, precision: Precision = "f32", **tensors: Array) -> None:
        sizes = layer.sizes
        self._tensors = tensors
        counts = sizes.batch, sizes.groups, sizes.in_channels, sizes.out_channels, len(sizes.axes)
        addresses = {name: tensor.ctypes.data for name, tensor in tensors.items()}
        call = _Call(*counts, sizes.axes, precision=PRECISIONS.index(precision), **addresses)
        self._as_parameter_ = ctypes.pointer(call)


def forward(layer: Layer, precision: Precision = "f32", *, onednn: bool = False) -> Entry:
    """oneDNN's is in f32 or on integers."""

    def enter(_threads: int) -> list[Contender]:
        shape = layer.sizes.output_shape
        image, weight, output = int8.tensors(layer.input, layer.weight, shape, precision)
        call = _Argument(
            layer, precision, input=image, weight=weight, bias=layer.bias, output=output
        )

        def samples() -> list[Array]:
            return [arrays.to_f32(reference.sample_image(output))]

        return [_contender("conv", call, samples, onednn=onednn)]

    return enter


def gradients(layer: Layer, *, onednn: bool = False) -> Entry:
    """Of the input and of the weight, in one call."""

    def enter(_threads: int) -> list[Contender]:
        to_input, to_weight = arrays.blank(layer.input.shape), arrays.blank(layer.weight.shape)
        call = _Argument(
            layer,
            input=layer.input,
            weight=layer.weight,
            output_gradient=layer.output_gradient,
            input_gradient=to_input,
            weight_gradient=to_weight,
        )

        def samples() -> list[Array]:
            return [reference.sample_image(to_input), reference.sample_weight(to_weight)]

        return [_contender("conv_gradients", call, samples, onednn=onednn)]

    return enter


def _contender(
    name: str, call: _Argument, samples: Callable[[], list[Array]], *, onednn: bool
) -> Contender:
    library = native.onednn() if onednn else native.treadle()
    job = native.Job(library, f"bench_onednn_{name}" if onednn else f"bench_{name}", call)

    def answers() -> list[Array]:
        job.deliver()
        return samples()

    return Contender(job.loop, answers, job.detail)
