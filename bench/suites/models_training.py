"""Training through `treadle.optimize`, against PyTorch.

ResNet-18 takes a whole step on NCHW input, and tts_angular a forward and a backward pass.
"""

import functools
from collections.abc import Iterator

from bench import arrays, contest
from bench.models import problems
from bench.report import Table
from bench.rivals import PYTORCH
from bench.session import Session, Suite
from treadle._bench import torch_calls
from treadle._bench.problem import Problem

_RESNET, _TTS_ANGULAR = problems.parse('mb16ih224n"resnet18"', 'mb64t50n"tts_angular"')

_RESNET_TOLERANCE = 1e-3
"""A few ReLUs flip between f32 and f64, in PyTorch too."""


def _prepare(problem: Problem) -> contest.Case:
    from bench.models import resnet_training, zoo

    def call() -> torch_calls.Call:
        made = zoo.load(problem)
        return torch_calls.Call(made.model.train(), tuple(made.inputs.values()))

    workload = zoo.load(problem)
    if problem is _RESNET:
        enter = functools.partial(resnet_training.training, problem)
        expected, tolerance = resnet_training.training_in_f64(problem), _RESNET_TOLERANCE
    else:
        gradient = arrays.random(workload.expected[0].shape, seed=0)
        enter = functools.partial(torch_calls.training, call, gradient)
        expected, tolerance = torch_calls.training_in_f64(call(), gradient), contest.F32_TOLERANCE
    return contest.Case(
        ours=enter(optimized=True),
        rivals={PYTORCH: enter(optimized=False)},
        expected=expected,
        flops=3 * workload.flops,
        weight_bytes=workload.weight_bytes,
        f32_tolerance=tolerance,
    )


def _run(session: Session) -> Iterator[Table]:
    chosen = problems.chosen(session, [_RESNET, _TTS_ANGULAR])
    return contest.hold(session, "Whole models, f32, training", chosen, _prepare)


SUITE = Suite(_run, rivals=[PYTORCH], needs=[PYTORCH])
