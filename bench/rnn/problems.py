"""The recurrent layers that a suite runs."""

import dataclasses
from collections.abc import Iterator

from bench.session import Session
from treadle._bench.problem import Problem
from treadle._bench.rnn_sizes import sizes

_ALGORITHMS = {"VANILLA_LSTM": "lstm", "LBR_GRU": "gru"}


def chosen(session: Session) -> list[Problem]:
    """Each for both cells, unless it names one, under a name such as `bigru:tagger`."""
    every = [each for problem in session.unfiltered("rnn") for each in _for_each_cell(problem)]
    return session.filtered(every)


def _for_each_cell(problem: Problem) -> Iterator[Problem]:
    algorithms = ["VANILLA_LSTM"] if "dic" in problem.sizes else list(_ALGORITHMS)
    for algorithm in [problem.options["alg"]] if "alg" in problem.options else algorithms:
        each = dataclasses.replace(problem, options={**problem.options, "alg": algorithm})
        each.option("alg", _ALGORITHMS)  # It refuses the cells that have no reference here.
        name = f"{sizes(each).kind}:{problem.name}".removesuffix(":")
        yield dataclasses.replace(each, name=name)
