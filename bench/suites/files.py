"""ONNX files through `treadle.load`, against the runtimes that take the same files."""

import functools
from collections.abc import Iterator

import treadle
from bench import contest
from bench.models import problems
from bench.report import Table
from bench.rivals import ONNX_RUNTIME, OPENVINO, PYTORCH
from bench.session import Session, Suite
from treadle._bench.contenders import Contender
from treadle._bench.problem import Problem
from treadle._bench.timing import python_loop


def _run(session: Session) -> Iterator[Table]:
    from bench.models import files, in_runtimes

    chosen = list(files.chosen(session))

    def prepare(problem: Problem) -> contest.Case:
        file = next(make for each, make in chosen if each is problem)()

        def ours(threads: int) -> list[Contender]:
            call = functools.partial(treadle.load(file.path, threads=threads), **file.inputs)
            return [Contender(python_loop(call), lambda: list(call().values()), reruns=True)]

        given = file.path, file.inputs, file.expected
        return contest.Case(
            ours=ours,
            rivals={
                ONNX_RUNTIME: lambda threads: [in_runtimes.in_onnx_runtime(*given, threads)],
                OPENVINO: lambda threads: [in_runtimes.in_openvino(*given, threads)],
            },
            expected=list(file.expected.values()),
            flops=0,
            weight_bytes=file.path.stat().st_size,
            against_fastest=True,
            f32_tolerance=file.tolerance,
        )

    all_problems = [problem for problem, _ in chosen]
    return contest.run(problems.with_more_time(session), "ONNX files, f32", all_problems, prepare)


SUITE = Suite(_run, rivals=[ONNX_RUNTIME, OPENVINO], needs=[PYTORCH, ONNX_RUNTIME])
