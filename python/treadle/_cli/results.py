"""What `treadle bench` found: the data that `--json` prints, and its table."""

import sys
from collections.abc import Sequence
from typing import Any

import rich.box
import rich.console
import rich.table

from treadle._bench import rnn_sizes
from treadle._bench.layers import Layer
from treadle._bench.operations import Operation
from treadle._bench.text import printable
from treadle._bench.workload import Use, Workload

Report = dict[str, Any]

_WIDTH_IN_A_FILE = 1000
"""So that a layer stays on one line."""


def row(layer: Layer, use: Use, treadle: float, pytorch: float) -> Report:
    operator = use.first.operator
    if isinstance(layer.sizes, rnn_sizes.Sizes | Operation):
        operator = layer.sizes.kind
    return {
        "name": use.first.name,
        "operator": operator,
        "problem": use.first.shape,
        "pass": layer.pass_.value,
        "dtype": layer.data_type,
        "place": use.first.place,
        **_times(use.calls, treadle, pytorch),
    }


def summarize(rows: Sequence[Report], workload: Workload) -> Report:
    treadle, pytorch = (
        sum(each["calls"] * each[f"{side}_seconds"] for each in rows)
        for side in ("treadle", "pytorch")
    )
    return {
        "layers": rows,
        "total": _times(sum(each["calls"] for each in rows), treadle, pytorch),
        "skipped": skips(workload),
        "ignored_options": sorted(workload.ignored_options),
    }


def skips(workload: Workload) -> list[Report]:
    return [
        {"reason": reason, "calls": skip.calls, "place": skip.first_place}
        for reason, skip in workload.skipped.items()
    ]


def describe_skip(skip: Report) -> str:
    if skip["calls"] == 1:
        return f"1 call, at {skip['place']}: {skip['reason']}"
    return f"{skip['calls']:,} calls, first at {skip['place']}: {skip['reason']}"


def show(report: Report) -> None:
    width = None if sys.stdout.isatty() else _WIDTH_IN_A_FILE
    console = rich.console.Console(markup=False, emoji=False, highlight=False, width=width)
    console.print(
        "Treadle {treadle} on {kernels} kernels, against PyTorch {pytorch}; "
        "threads: {threads}".format(**report)
    )
    table = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column("Layer", overflow="fold")
    table.add_column("Pass", overflow="fold")
    for heading in "Calls", "PyTorch ms", "Treadle ms", "Speed-up":
        table.add_column(heading, justify="right", no_wrap=True)
    for each in report["layers"]:
        label = "{operator} {dtype} {problem} {name}".format(**each).strip()
        table.add_row(printable(label), each["pass"], *_cells(each))
    table.add_row("Total, weighted by calls", "", *_cells(report["total"]), style="bold")
    console.print(table)
    for skip in report["skipped"]:
        console.print(printable(f"Skipped {describe_skip(skip)}"), soft_wrap=True)
    if ignored := report["ignored_options"]:
        options = ", ".join(f"--{key}" for key in ignored)
        console.print(printable(f"Timed without {options}"), soft_wrap=True)


def _times(calls: int, treadle: float, pytorch: float) -> Report:
    return {
        "calls": calls,
        "pytorch_seconds": pytorch,
        "treadle_seconds": treadle,
        "speedup": pytorch / treadle,
    }


def _cells(times: Report) -> list[str]:
    milliseconds = (f"{times[f'{side}_seconds'] * 1e3:.4f}" for side in ("pytorch", "treadle"))
    return [f"{times['calls']:,}", *milliseconds, f"{times['speedup']:.2f}x"]
