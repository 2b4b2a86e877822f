"""The whole of ResNet-18 on NCHW input, unfrozen and in training, against PyTorch."""

import functools
from collections.abc import Iterator

from bench import benchdnn, contest, torch_calls
from bench.benchdnn import Problem
from bench.report import Table
from bench.rivals import PYTORCH
from bench.session import Session, Suite

_INFERENCE, _TRAINING = benchdnn.parse(['mb1ih224n"resnet18"', 'mb16ih224n"resnet18"'], __name__)

_TRAINING_TOLERANCE = 1e-3
"""A few ReLUs flip between f32 and f64, in PyTorch too."""


def _prepare(problem: Problem) -> contest.Case:
    from bench.conv import resnet

    sizes = problem.sizes["mb"], problem.sizes["ih"]
    make = functools.partial(resnet.call, *sizes)
    call = make()
    flops = resnet.forward_flops(call.module, *call.arguments)
    if problem is _TRAINING:
        enter = functools.partial(resnet.training, *sizes)
        expected, tolerance, flops = resnet.training_in_f64(*sizes), _TRAINING_TOLERANCE, 3 * flops
    else:
        enter = functools.partial(torch_calls.inference, make, freeze=False)
        expected, tolerance = torch_calls.inference_in_f64(call), contest.WINOGRAD_TOLERANCE
    return contest.Case(
        ours=enter(optimized=True),
        rivals={PYTORCH: enter(optimized=False)},
        expected=expected,
        flops=flops,
        weight_bytes=sum(each.nbytes for each in call.module.parameters()),
        f32_tolerance=tolerance,
    )


def _run(session: Session) -> Iterator[Table]:
    for mode, problem in ("unfrozen inference", _INFERENCE), ("a training step", _TRAINING):
        chosen = [] if session.own_problems else session.filtered([problem])
        yield from contest.hold(session, f"A whole model, f32, NCHW, {mode}", chosen, _prepare)


SUITE = Suite(_run, rivals=[PYTORCH], needs=[PYTORCH])
