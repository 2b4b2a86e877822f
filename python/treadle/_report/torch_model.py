"""`report`, for a PyTorch model."""

import contextlib
import functools
import random
import statistics
import types
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import nn

from treadle._bench import timing
from treadle._bridge.internals import without_compile
from treadle._compile.in_place import CompiledForward
from treadle._compile.observe import graphs_made
from treadle._report import quantization
from treadle._report.copies import copy_of, copy_of_model
from treadle._report.data import Graph, Left, Report
from treadle._report.error import relative_error
from treadle._report.work import compiled_work, layer_work
from treadle._torch.optimize import optimize, restore

_TIMING_SECONDS = 0.25

# Makes the call, and returns its result and its seconds.
_Call = Callable[[], tuple[Any, float]]


def module_report(
    fn: Callable[..., Any],
    args: Sequence[Any] | torch.Tensor,
    kwargs: Mapping[str, Any] | None,
    *,
    freeze: bool,
    fast_math: bool | None,
    winograd: bool,
    quantize: Literal["int8", "int4"] | None,
    compile: bool,
) -> Report:
    model, find = _model_and_method(fn)
    arguments = _checked(args, kwargs)
    settings: dict[str, Any] = {
        "freeze": freeze,
        "fast_math": fast_math,
        "winograd": winograd,
        **({} if quantize is None else {"quantize": quantize}),
        "compile": compile,
    }
    with torch.inference_mode(False):
        stock = restore(copy_of_model(model)).eval()
        optimized = copy_of_model(stock, shared=stock.parameters())

    def call(twin: nn.Module) -> tuple[Any, float]:
        method, (positional, named) = find(twin), copy_of(arguments)
        with _keeping_generators(), torch.no_grad():
            return timing.timed(lambda: method(*positional, **named))

    theirs, ours = functools.partial(call, stock), functools.partial(call, optimized)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* stay with PyTorch")  # The report says so itself.
        optimize(optimized, **settings)
    try:
        expected, _ = theirs()
        with _graph_breaks(compile) as breaks, graphs_made() as graphs:
            actual, first_call_seconds = ours()
        error = relative_error(actual, expected)
        pytorch_seconds, treadle_seconds = _median_seconds(theirs, ours)
        work = (compiled_work if compile else layer_work)(optimized, ours).within(treadle_seconds)
        quantized, in_float = (
            quantization.costs(stock, lambda: theirs()[0], expected, quantize)
            if quantize
            else ((), ())
        )
    finally:
        restore(optimized)
    if not compile:  # PyTorch's fused paths pass layers by, unless those have hooks.
        ran = {step.module for step in work.steps}
        quantized = tuple(layer for layer in quantized if layer.module in ran)
    return Report(
        settings=settings,
        pytorch_seconds=pytorch_seconds,
        treadle_seconds=treadle_seconds,
        first_call_seconds=first_call_seconds,
        error=error,
        packed_bytes=work.packed_bytes,
        steps=work.steps,
        left=(*work.left, *breaks),
        quantized=quantized,
        in_float=in_float,
        graphs=tuple(Graph(*graph) for graph in graphs),
    )


def _model_and_method(fn: Any) -> tuple[nn.Module, Callable[[nn.Module], Any]]:
    """The model, and a function that finds what stands for `fn` in a copy of it."""
    if isinstance(fn, nn.Module):
        return without_compile(fn), lambda twin: twin
    if isinstance(fn, CompiledForward):
        return fn.module(), lambda twin: twin.forward
    if not isinstance(fn, types.MethodType) or not isinstance(fn.__self__, nn.Module):
        raise TypeError(f"fn is {type(fn).__name__}, expected a torch.nn.Module or a method of one")
    if fn == fn.__self__.forward:
        return fn.__self__, lambda twin: twin.forward
    return fn.__self__, lambda twin: types.MethodType(fn.__func__, twin)


def _checked(args: object, kwargs: object) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(args, torch.Tensor):
        args = (args,)
    if not isinstance(args, tuple | list):
        raise TypeError(f"args is {type(args).__name__}, expected a tuple of positional arguments")
    if not isinstance(kwargs, Mapping | None):
        raise TypeError(f"kwargs is {type(kwargs).__name__}, expected a mapping or None")
    return tuple(args), dict(kwargs or {})


@contextlib.contextmanager
def _keeping_generators() -> Iterator[None]:
    """So every call draws the same random numbers, and the caller's sequence goes on unbroken."""
    in_python, in_numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(in_python)
        np.random.set_state(in_numpy)


@contextlib.contextmanager
def _graph_breaks(compile: bool) -> Iterator[list[Left]]:
    """Yields a list that, after the block, holds the breaks that Dynamo met in it."""
    breaks: list[Left] = []
    if not compile:
        yield breaks
        return
    from treadle._compile import internals  # It imports Dynamo.

    before = internals.graph_breaks()
    yield breaks
    for message in internals.graph_breaks() - before:
        reason = " ".join(message.partition("Hint:")[0].partition("Developer debug")[0].split())
        breaks.append(Left(internals.place_of_break(message), "graph break", reason))


def _median_seconds(*calls: _Call) -> list[float]:
    def loop(call: _Call) -> timing.Loop:
        return timing.Loop(lambda _: call()[1], times_itself=True)

    rounds = timing.alternate(list(map(loop, calls)), _TIMING_SECONDS)
    return list(map(statistics.median, rounds))
