"""The ONNX files that are timed: the published ones, and the benchmark's own models."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from bench.models import problems, published
from bench.session import Session
from treadle._bench.contenders import Array
from treadle._bench.problem import Problem


@dataclass(frozen=True)
class TimedFile:
    path: Path
    inputs: published.Inputs
    tolerance: float

    @functools.cached_property
    def expected(self) -> Mapping[str, Array]:
        import onnxruntime

        session = onnxruntime.InferenceSession(self.path)
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(None, dict(self.inputs)), strict=True))


def _published(file: published.PublishedFile) -> TimedFile:
    return TimedFile(file.find(), file.inputs(file.sizes[0]), file.tolerance)


def _exported(problem: Problem) -> TimedFile:
    from bench.models import onnx_files, zoo

    workload = zoo.load(problem)
    path = onnx_files.in_form(workload, onnx_files.STANDARD)
    return TimedFile(path, workload.arrays, zoo.TOLERANCE)


def chosen(session: Session) -> Iterator[tuple[Problem, Callable[[], TimedFile]]]:
    for file in published.IN_F32:
        for problem in problems.chosen(session, problems.parse(f'mb1n"published:{file.name}"')):
            yield problem, functools.partial(_published, file)
    for problem in problems.chosen(session):
        yield problem, functools.partial(_exported, problem)
