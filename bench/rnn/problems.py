"""What a recurrent problem's keys and options mean."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from bench.benchdnn import Problem, WorkloadError
from bench.session import Session

_ALGORITHMS = {"VANILLA_LSTM": "lstm", "LBR_GRU": "gru"}
_DIRECTIONS = {"left2right": 1, "concat": 2}
_MOST_LAYERS = 1024


@dataclass(frozen=True)
class Sizes:
    gru: bool
    """Or else LSTM."""
    layers: int
    directions: int
    steps: int
    batch: int
    input_size: int
    hidden_size: int
    projection_size: int
    """0 means none."""

    @property
    def gates(self) -> int:
        return 3 if self.gru else 4

    @property
    def width(self) -> int:
        return self.projection_size or self.hidden_size

    @property
    def output_shape(self) -> tuple[int, int, int]:
        return self.steps, self.batch, self.directions * self.width


def chosen(session: Session) -> list[Problem]:
    """Each for both cells, unless it names one, under a name such as `bigru:tagger`."""
    every = [each for problem in session.unfiltered("rnn") for each in _for_each_cell(problem)]
    return session.filtered(every)


def sizes(problem: Problem) -> Sizes:
    problem.check_keys(required=("sic",), optional=("l", "t", "mb", "slc", "dhc", "dic"))
    problem.check_positive()
    given = problem.sizes
    result = Sizes(
        gru=problem.option("alg", _ALGORITHMS) == "gru",
        layers=given.get("l", 1),
        directions=problem.option("direction", _DIRECTIONS),
        steps=given.get("t", 1),
        batch=given.get("mb", 2),
        input_size=given.get("slc", given["sic"]),
        hidden_size=given.get("dhc", given["sic"]),
        projection_size=given.get("dic", 0),
    )
    _check(problem, result)
    return result


def _check(problem: Problem, sizes: Sizes) -> None:
    """PyTorch's rules, since it is the reference."""
    state, place = problem.sizes["sic"], problem.place
    if sizes.gru and sizes.projection_size:
        raise WorkloadError(f"{place}: dic is given, but only an LSTM has a projection")
    if sizes.projection_size >= sizes.hidden_size:
        raise WorkloadError(f"{place}: dic is {sizes.width}; expected less than dhc")
    if state != sizes.width:
        raise WorkloadError(f"{place}: sic is {state}; expected the output's width, {sizes.width}")
    if sizes.layers > _MOST_LAYERS:
        raise WorkloadError(f"{place}: l is {sizes.layers}; expected at most {_MOST_LAYERS}")
    widest = max(sizes.input_size, sizes.directions * sizes.hidden_size)
    rows = max(sizes.steps * sizes.batch, sizes.gates * sizes.hidden_size)
    problem.check_elements(sizes.layers * rows * widest)


def _for_each_cell(problem: Problem) -> Iterator[Problem]:
    algorithms = ["VANILLA_LSTM"] if "dic" in problem.sizes else list(_ALGORITHMS)
    for algorithm in [problem.options["alg"]] if "alg" in problem.options else algorithms:
        each = dataclasses.replace(problem, options={**problem.options, "alg": algorithm})
        prefix = "bi" if sizes(each).directions == 2 else ""
        name = f"{prefix}{_ALGORITHMS[algorithm]}:{problem.name}".removesuffix(":")
        yield dataclasses.replace(each, name=name)
