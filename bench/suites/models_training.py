"""Training through `treadle.optimize`.

With swapped layers, against PyTorch: ResNet-18 takes a whole step on NCHW input, and tts_angular a
forward and a backward pass. Compiled, against PyTorch and Inductor: classifiers take both passes.
"""

import functools
from collections.abc import Iterator

from bench import arrays, contest
from bench.models import peak_memory, problems
from bench.report import Table
from bench.rivals import INDUCTOR, PYTORCH
from bench.session import Session, Suite
from treadle._bench import torch_calls
from treadle._bench.problem import Problem

_RESNET, _TTS_ANGULAR = problems.parse('mb16ih224n"resnet18"', 'mb64t50n"tts_angular"')

_COMPILED = problems.parse(
    'mb16ih224n"compiled:resnet18"',
    'mb16ih224n"compiled:mobilenet_v2"',
    'mb8t128n"compiled:distilbert+f32"',
    'mb8t128n"compiled:distilbert+bf16"',
    'mb8t128n"compiled:distilbert+lora"',
)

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


def _gradient_tolerance(problem: Problem) -> float:
    """Of the error's norm. Each ReLU that rounding flips changes a gradient by a whole term.

    So PyTorch's two layouts differ by 0.02 on MobileNetV2, and its bf16 from its f32 by 0.08.
    """
    if problem.name.endswith("bf16"):
        return 0.2
    return 0.1 if "ih" in problem.sizes else 1e-3


def _prepare_compiled(problem: Problem) -> contest.Case:
    from bench.models import fine_tuning

    rivals = [PYTORCH, INDUCTOR, *[fine_tuning.UNFROZEN] * problem.name.endswith("lora")]
    return contest.Case(
        ours=functools.partial(fine_tuning.contenders, problem, fine_tuning.TREADLE),
        rivals={who: functools.partial(fine_tuning.contenders, problem, who) for who in rivals},
        expected=fine_tuning.expected(problem),
        flops=0,
        weight_bytes=0,
        by_norm=True,
        against_fastest=True,
        f32_tolerance=_gradient_tolerance(problem),
    )


def _run(session: Session) -> Iterator[Table]:
    chosen = problems.chosen(session, [_RESNET, _TTS_ANGULAR])
    yield from contest.run(session, "Whole models, f32, training", chosen, _prepare)
    if chosen := problems.chosen(session, _COMPILED):
        title = "Whole models, training, compiled"
        for table in contest.run(
            problems.with_more_time(session), title, chosen, _prepare_compiled
        ):
            yield table
        yield peak_memory.tabulate(table, chosen)


SUITE = Suite(_run, rivals=[PYTORCH, INDUCTOR], needs=[PYTORCH])
