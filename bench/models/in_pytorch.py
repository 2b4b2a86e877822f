"""A whole model inside PyTorch: on Treadle, eager, and through Inductor."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch._inductor.config

import treadle
from bench.models import zoo
from bench.models.zoo import Workload
from treadle import _native
from treadle._bench.contenders import Contender
from treadle._bench.errors import BenchError, refusing
from treadle._demo.showcase import Inputs, inference_loop

_CPP_WRAPPER_FLOPS = 1e10
"""Inductor's C++ wrapper saves up to a millisecond a call, and a larger model would not show it."""


def on_treadle(workload: Workload, threads: int, **options: Any) -> list[Contender]:
    return [contender(compile_with_treadle(workload, threads, **options), workload.inputs)]


def compile_with_treadle(
    workload: Workload, threads: int, *, resets: bool = True, **options: Any
) -> torch.nn.Module:
    torch.set_num_threads(threads)
    # Dynamo keeps only a few graphs for each function, and earlier problems would use them up.
    if resets:
        torch.compiler.reset()
    model, _ = workload.copy()
    treadle.optimize(model, compile=True, **options)
    _make_first_call(model, workload)
    return model


def as_backend(workload: Workload, threads: int) -> list[Contender]:
    torch.set_num_threads(threads)
    compiled = torch.compile(workload.copy()[0], backend="treadle", options={"freeze": True})
    _make_first_call(compiled, workload)
    return [contender(compiled, workload.inputs)]


def _make_first_call(model: Callable[..., Any], workload: Workload) -> None:
    before = _native.call_counts().get("program")
    zoo.answers(model, workload.inputs)
    if _native.call_counts().get("program") == before:
        raise BenchError(f"no compiled program ran for {workload.name}")


def eager(workload: Workload, threads: int) -> list[Contender]:
    torch.set_num_threads(threads)
    ways = [contender(*workload.copy())]
    if workload.takes_images:
        ways.append(contender(*workload.copy(channels_last=True), "channels last"))
    return ways


def inductor(workload: Workload, threads: int) -> list[Contender]:
    torch.set_num_threads(threads)
    model, inputs = workload.copy(channels_last=workload.takes_images)
    with torch._inductor.config.patch(cpp_wrapper=workload.flops < _CPP_WRAPPER_FLOPS):
        return [contender(compile_with_inductor(model, inputs), inputs)]


def compile_with_inductor(model: torch.nn.Module, inputs: Inputs) -> Callable[..., Any]:
    """It makes the first call, which compiles. With `allow_rnn`, an LSTM stays with oneDNN."""
    with (
        refusing(),
        torch._inductor.config.patch(freezing=True),
        torch._dynamo.config.patch(allow_rnn=True),
    ):
        compiled = torch.compile(model, fullgraph=True, dynamic=False)
        zoo.answers(compiled, inputs)
    return compiled


def contender(model: Callable[..., Any], inputs: Inputs, detail: str = "") -> Contender:
    answers = functools.partial(zoo.answers, model, inputs)
    return Contender(inference_loop(model, inputs), answers, detail, reruns=True)
