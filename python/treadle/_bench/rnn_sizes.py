"""What a recurrent problem's keys and options mean."""

from dataclasses import dataclass

from treadle._bench.errors import UnsupportedError
from treadle._bench.problem import Problem

_CELLS = {"VANILLA_LSTM": "lstm", "LBR_GRU": "gru", "VANILLA_RNN": "elman"}
_OTHER_CELLS = ("VANILLA_GRU", "VANILLA_AUGRU", "LBR_AUGRU")
_ACTIVATIONS = {"RELU": "relu", "TANH": "tanh"}
_OTHER_ACTIVATIONS = ("LOGISTIC", "UNDEF")
_DIRECTIONS = {"left2right": 1, "right2left": 1, "concat": 2}
_MOST_LAYERS = 1024


@dataclass(frozen=True)
class Sizes:
    cell: str
    """lstm, gru, tanh or relu."""
    layers: int
    directions: int
    steps: int
    batch: int
    input_size: int
    hidden_size: int
    projection_size: int
    """0 means none."""

    @property
    def kind(self) -> str:
        """Such as `lstm`, `bigru` or `rnn_tanh`."""
        cell = self.cell if self.gates > 1 else f"rnn_{self.cell}"
        return f"bi{cell}" if self.directions == 2 else cell

    @property
    def gru(self) -> bool:
        return self.cell == "gru"

    @property
    def gates(self) -> int:
        return {"lstm": 4, "gru": 3}.get(self.cell, 1)

    @property
    def width(self) -> int:
        return self.projection_size or self.hidden_size

    @property
    def output_shape(self) -> tuple[int, int, int]:
        return self.steps, self.batch, self.directions * self.width


def sizes(problem: Problem) -> Sizes:
    problem.check_keys(required=("sic",), optional=("l", "t", "mb", "slc", "dhc", "dic"))
    problem.check_positive()
    given = problem.sizes
    hidden_size = given.get("dhc", given["sic"])
    result = Sizes(
        cell=_cell(problem),
        layers=given.get("l", 1),
        directions=problem.option("direction", _DIRECTIONS, unsupported=["sum"]),
        steps=given.get("t", 1),
        batch=given.get("mb", 2),
        input_size=given.get("slc", given["sic"]),
        hidden_size=hidden_size,
        projection_size=0 if given.get("dic") == hidden_size else given.get("dic", 0),
    )
    _check(problem, result)
    return result


def _cell(problem: Problem) -> str:
    problem.option("with-peephole", {"false": None, "0": None}, unsupported=["true", "1"])
    cell = problem.option("alg", _CELLS, _OTHER_CELLS)
    return (
        problem.option("activation", _ACTIVATIONS, _OTHER_ACTIVATIONS) if cell == "elman" else cell
    )


def _check(problem: Problem, sizes: Sizes) -> None:
    """PyTorch's rules, since it is the reference."""
    state, place = problem.sizes["sic"], problem.place
    if sizes.cell != "lstm" and sizes.projection_size:
        raise UnsupportedError(place, "dic is given, but only an LSTM has a projection")
    if sizes.projection_size >= sizes.hidden_size:
        raise UnsupportedError(place, f"dic is {sizes.width}; expected less than dhc")
    if state != sizes.width:
        raise UnsupportedError(place, f"sic is {state}; expected the output's width, {sizes.width}")
    if sizes.layers > _MOST_LAYERS:
        raise UnsupportedError(place, f"l is {sizes.layers}; expected at most {_MOST_LAYERS}")
    widest = max(sizes.input_size, sizes.directions * sizes.hidden_size)
    rows = max(sizes.steps * sizes.batch, sizes.gates * sizes.hidden_size)
    problem.check_elements(sizes.layers * rows * widest)
