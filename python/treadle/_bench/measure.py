"""Checks one layer's answers on Treadle, then times it in turns with PyTorch."""

import functools
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from treadle import _native
from treadle._bench import (
    contenders,
    conv_sizes,
    functions,
    int8,
    modules,
    rnn_sizes,
    timing,
    torch_calls,
)
from treadle._bench.contenders import Array, Contender, Entry
from treadle._bench.errors import CannotRunError, WrongAnswerError, refusing
from treadle._bench.layers import INT8, INT8_WEIGHTS, Layer, MatmulSizes, Pass
from treadle._bench.on_ops import on_ops
from treadle._bench.operations import Operation
from treadle._bench.torch_calls import Call
from treadle._bridge.matmul import matmul

_SECONDS = 0.1
"""Spent on timing each side."""
_TYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}
_TOLERANCES = {"f32": 1e-4, "bf16": contenders.BF16_TOLERANCE, "f16": contenders.F16_TOLERANCE}
"""In f32 it allows for the rounding of the reference, which is in f32 too."""


@dataclass(frozen=True)
class Times:
    """Seconds per call."""

    treadle: float
    pytorch: float


def measure(layer: Layer, threads: int) -> Times:
    set_up = _in_int8 if layer.data_type in (INT8, INT8_WEIGHTS) else _in_float
    rounds = timing.alternate([way.loop for way in set_up(layer, threads)], _SECONDS)
    seconds = statistics.median(rounds[0])
    # From the rounds' own ratios, which a change of the machine's pace disturbs the least.
    return Times(seconds, seconds * timing.ratio(*rounds))


def _in_int8(layer: Layer, threads: int) -> tuple[Contender, Contender]:
    on_floats = layer.data_type == INT8_WEIGHTS or isinstance(layer.sizes, rnn_sizes.Sizes)
    with refusing():
        contest = (int8.on_floats if on_floats else int8.on_integers)(layer, threads)
        contest.theirs.loop.run(1)
    contenders.check(contest.ours, contest.expected, contest.tolerance, "Treadle")
    return contest.ours, contest.theirs


def _in_float(layer: Layer, threads: int) -> tuple[Contender, Contender]:
    """Treadle's fastest way, once it is checked, and PyTorch's."""
    with refusing():
        call = torch_calls.converted(modules.seeded(layer), _TYPES[layer.data_type])
    ours = _ways(layer, call, threads, on_treadle=True)
    try:
        _check(ours, layer, _reference(layer, call, torch.float32, threads))
    except WrongAnswerError:
        # PyTorch's long sums in f32 can be the ones that are off. f64 is slow, so it only decides.
        _check(ours, layer, _reference(layer, call, torch.float64, threads))
    theirs = _ways(layer, call, threads, on_treadle=False)
    return contenders.fastest(ours), contenders.fastest(theirs)


def _check(ways: Sequence[Contender], layer: Layer, expected: Sequence[Array]) -> None:
    for way in ways:
        before = _native.call_counts()
        contenders.check(way, expected, _TOLERANCES[layer.data_type], "Treadle")
        if _native.call_counts() == before:
            raise CannotRunError("Treadle leaves it to PyTorch on this CPU")


def _reference(layer: Layer, call: Call, dtype: torch.dtype, threads: int) -> Sequence[Array]:
    with refusing():
        [way] = _entry(layer, lambda: torch_calls.converted(call, dtype), on_treadle=False)(threads)
        return way.answers()


def _ways(layer: Layer, call: Call, threads: int, *, on_treadle: bool) -> list[Contender]:
    """Each way that may be a side's fastest, after its first call."""
    sizes = layer.sizes
    takes_images = isinstance(sizes, conv_sizes.Sizes) or (
        isinstance(sizes, Operation) and sizes.takes_images
    )

    def make(channels_last: bool) -> Call:
        own = torch_calls.converted(call, _TYPES[layer.data_type])
        if isinstance(own.module, functions.Function) and on_treadle:
            own.module.compute = on_ops
        if takes_images:
            return modules.in_memory_format(own, channels_last=channels_last)
        if isinstance(sizes, MatmulSizes) and on_treadle:
            product = modules.Product(lambda left, right: matmul.run((left, right), None, False))
            return Call(product, own.arguments)
        return own

    def started(way: Contender) -> Contender:
        with refusing():
            way.loop.run(1)
        return way

    ways: list[Contender] = []
    for channels_last in (False, True) if takes_images else (False,):
        entry = _entry(layer, functools.partial(make, channels_last), on_treadle=on_treadle)
        if isinstance(sizes, rnn_sizes.Sizes) and sizes.cell == "lstm" and not on_treadle:
            entry = torch_calls.with_and_without_onednn(entry)
        with refusing():
            ways += entry(threads)
    return contenders.possible(functools.partial(started, way) for way in ways)


def _entry(layer: Layer, make: Callable[[], Call], *, on_treadle: bool) -> Entry:
    optimized = on_treadle and not isinstance(layer.sizes, Operation)
    if layer.pass_ == Pass.FORWARD:
        return torch_calls.inference(make, optimized=optimized)
    return torch_calls.training_pass(
        make,
        optimized=optimized,
        of_input=layer.pass_ in (Pass.INPUT_GRADIENT, Pass.BACKWARD),
        of_weights=layer.pass_ in (Pass.WEIGHT_GRADIENT, Pass.BACKWARD),
    )
