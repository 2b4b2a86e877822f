"""Times one compilation, in a process of its own whose caches are empty."""

import dataclasses
import json
import sys
import tempfile
from collections.abc import Callable
from typing import Any

from bench.models import own_process, problems
from bench.report import Outcome
from bench.rivals import INDUCTOR
from treadle._bench import contenders, timing
from treadle._bench.errors import CannotRunError, WrongAnswerError
from treadle._bench.problem import Problem


def measure(who: str, problem: Problem, threads: int) -> Outcome:
    """The time from `torch.compile` to the first answer."""
    with tempfile.TemporaryDirectory() as empty:
        # Inductor keeps its precompiled headers under TMPDIR, wherever its cache is.
        folders = {"TORCHINDUCTOR_CACHE_DIR": empty, "TMPDIR": empty}
        try:
            return Outcome(**own_process.run(__name__, problem, who, str(threads), **folders))
        except CannotRunError as error:
            return Outcome.of_failure(error)


def _measure_here(line: str, who: str, threads: str) -> Outcome:
    import torch

    from bench.models import in_pytorch, zoo

    torch.set_num_threads(int(threads))
    workload = zoo.load(*problems.parse(line))
    model, inputs = workload.copy()

    def compile_and_call() -> Callable[..., Any]:
        if who == INDUCTOR:
            return in_pytorch.compile_with_inductor(model, inputs)
        compiled = torch.compile(model, backend="treadle", options={"freeze": True})
        zoo.answers(compiled, inputs)
        return compiled

    try:
        compiled, seconds = timing.timed(compile_and_call)
        contenders.check(
            in_pytorch.contender(compiled, inputs), workload.expected, zoo.TOLERANCE, who
        )
    except (CannotRunError, WrongAnswerError) as error:
        return Outcome.of_failure(error)
    return Outcome(seconds)


if __name__ == "__main__":
    print(json.dumps(dataclasses.asdict(_measure_here(*sys.argv[1:]))))
