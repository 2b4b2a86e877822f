"""The whole of tts_angular, frozen and in training, against PyTorch with oneDNN on."""

import functools
from collections.abc import Iterator

from bench import arrays, benchdnn, contest, torch_calls
from bench.benchdnn import Problem
from bench.report import Table
from bench.rivals import PYTORCH
from bench.session import Session, Suite

_PROBLEMS = benchdnn.parse(['t50mb64n"tts_angular"'], __name__)


def _call(problem: Problem) -> torch_calls.Call:
    from treadle._demo import tts_angular

    frames = tts_angular.seeded_frames(problem.sizes["mb"], problem.sizes["t"])
    return torch_calls.Call(tts_angular.seeded_model(), (frames,))


def _prepare(problem: Problem, *, training: bool) -> contest.Case:
    make = functools.partial(_call, problem)
    call = make()
    enter = functools.partial(torch_calls.inference, make)
    expected = torch_calls.inference_in_f64(call)
    if training:
        output_gradient = arrays.random(expected[0].shape, seed=0)
        enter = functools.partial(torch_calls.training, make, output_gradient)
        expected = torch_calls.training_in_f64(call, output_gradient)
    weight_count = sum(each.numel() for each in call.module.parameters() if each.ndim == 2)
    forward_flops = 2.0 * problem.sizes["mb"] * problem.sizes["t"] * weight_count
    return contest.Case(
        ours=enter(optimized=True),
        rivals={PYTORCH: enter(optimized=False)},
        expected=expected,
        flops=3 * forward_flops if training else forward_flops,
        weight_bytes=4 * weight_count,
    )


def _run(session: Session) -> Iterator[Table]:
    chosen = [] if session.own_problems else session.filtered(_PROBLEMS)
    for mode, training in ("frozen", False), ("forward and backward", True):
        prepare = functools.partial(_prepare, training=training)
        yield from contest.hold(session, f"A whole model, f32, {mode}", chosen, prepare)


SUITE = Suite(_run, rivals=[PYTORCH], needs=[PYTORCH])
