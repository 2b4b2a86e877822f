"""Norms, softmax, pooling and activations, against oneDNN in its fastest layout, and PyTorch."""

import dataclasses
from collections.abc import Iterator
from typing import Any, cast

from bench import contest
from bench.operators import problems
from bench.report import Table
from bench.rivals import ONEDNN, PYTORCH
from bench.session import WORKLOADS, Session, Suite
from treadle._bench import benchdnn, operations
from treadle._bench.problem import Problem

_MANNER = "f32, from C++, but PyTorch from Python"
_RIVAL_TOLERANCE = 1e-3
"""They take a long sum as one chain in f32."""


def _in_passes(problem: Problem) -> list[Problem]:
    operation = operations.operation(problem)
    title = "activation" if operation.family == "activation" else operation.kind
    if operation.running_statistics:
        return problems.in_passes(problem, title, ["inference"])
    if operation.kind == "max_pool":  # Only training needs the places of the maxima.
        return problems.in_passes(problem, title, problems.PASSES)
    return problems.in_passes(problem, title)


def _prepare(problem: Problem) -> contest.Case:
    from bench.operators import native_loops, tasks

    operation = operations.operation(problem)
    task = tasks.of_operation(operation, problems.pass_of(problem))
    blocks = (0, 1, 8, 16) if operation.takes_images else (0,)
    return contest.Case(
        native_loops.on_treadle(task),
        {ONEDNN: native_loops.on_onednn(task, blocks), PYTORCH: tasks.on_pytorch(task)},
        task.expected(),
        flops=0,
        weight_bytes=0,
        rival_tolerance=_RIVAL_TOLERANCE,
    )


def _with_note_on_reference_code(table: Table) -> Table:
    results = cast(list[dict[str, Any]], table.data["results"])
    details = ((each["name"], each["rivals"].get(ONEDNN, {}).get("detail", "")) for each in results)
    slow = [name.partition("/")[2] for name, detail in details if detail.startswith("ref")]
    notes = [f"oneDNN has only its reference code for {', '.join(slow)}"] if slow else []
    return dataclasses.replace(table, notes=[*table.notes, *notes])


def _run(session: Session) -> Iterator[Table]:
    by_title: dict[str, list[Problem]] = {}
    for problem in session.own_problems or benchdnn.read_file(WORKLOADS / "operators.txt"):
        if problem.operator in operations.DRIVERS:
            for each in session.filtered(_in_passes(problem)):
                by_title.setdefault(problems.title_of(each), []).append(each)
    for title, chosen in by_title.items():
        rows = problems.ordered(chosen)
        tables = contest.run(session, f"{title}, {_MANNER}", rows, _prepare, by_model=True)
        yield from map(_with_note_on_reference_code, tables)


SUITE = Suite(_run, rivals=[ONEDNN, PYTORCH], needs=[PYTORCH])
