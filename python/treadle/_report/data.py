"""What `report` returns, and the tables that it prints as."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from rich.table import Table
from rich.text import Text

from treadle._report.tables import milliseconds, rendered, table_of

_COSTLIEST = 8
# Of a layer in a list, as in "layers.3.mlp", or of a node, as in "addmm_3".
_INDEX = re.compile(r"(?<![^._])\d+(?![^.])")


class Step(NamedTuple):
    """Work that Treadle did. `seconds` is the sum over its `calls`."""

    module: str
    operation: str
    kernel: str
    calls: int
    seconds: float


class Left(NamedTuple):
    """Work that was left to PyTorch. What could not be timed has no calls."""

    module: str
    operation: str
    reason: str
    calls: int = 0
    seconds: float = 0.0


_Row = TypeVar("_Row", Step, Left)


class Graph(NamedTuple):
    """One that the first call compiled."""

    function: str  # A module's class, or the name of a function.
    reason: str


class QuantizedLayer(NamedTuple):
    """Both errors are measured as the model's is."""

    module: str
    error: float  # Of its own result, on the input that it has in float.
    effect: float | None  # The model's error, if only this layer is quantised. None if not tried.


@dataclass(frozen=True, repr=False)
class Report:
    settings: dict[str, bool | str | None]  # The keywords of `optimize`.
    pytorch_seconds: float
    treadle_seconds: float
    first_call_seconds: float
    error: float | None  # None if the results hold nothing to compare.
    packed_bytes: int
    steps: tuple[Step, ...]
    left: tuple[Left, ...]
    quantized: tuple[QuantizedLayer, ...] = ()  # The costliest first.
    in_float: tuple[str, ...] = ()  # The layers that would gain nothing by `quantize`.
    graphs: tuple[Graph, ...] = ()

    @property
    def speedup(self) -> float:
        return self.pytorch_seconds / self.treadle_seconds

    @property
    def other_seconds(self) -> float:
        """With `steps` and `left`, this adds up to `treadle_seconds`."""
        return max(self.treadle_seconds - _seconds((*self.steps, *self.left)), 0)

    def __repr__(self) -> str:
        overview = _summary(self), *_graphs(self.graphs), *_quantization(self)
        return rendered((*overview, _steps(self.steps), _left(self.left), _rest(self)))


def _summary(report: Report) -> Table:
    keywords = ", ".join(f"{name}={value!r}" for name, value in report.settings.items())
    headings = "PyTorch", "Treadle", "Speed-up", "Error", "First call", "Packed weights"
    is_frozen = report.settings["freeze"]
    row = (
        milliseconds(report.pytorch_seconds),
        milliseconds(report.treadle_seconds),
        f"{report.speedup:.2f}x",
        "nothing to compare" if report.error is None else f"{report.error:.1e}",
        f"{report.first_call_seconds:.2f} s",
        f"{report.packed_bytes / 1e6:.2f} MB" if is_frozen else "none: try freeze=True",
    )
    return table_of(f"treadle.optimize(model, {keywords})", (), headings, [row])


def _quantization(report: Report) -> Iterator[Table | Text]:
    if report.quantized:
        rows = [
            (name or "(model)", f"{error:.1e}", "" if effect is None else f"{effect:.1e}")
            for name, error, effect in report.quantized[:_COSTLIEST]
        ]
        title = f"Of {len(report.quantized)} quantised, these add most to the error; try exclude"
        yield table_of(title, ("Module",), ("Its own error", "The model's, from it alone"), rows)
    if report.in_float:
        names = ", ".join(name or "(model)" for name in report.in_float)
        yield Text(
            "In float, as first, depthwise or thin 1x1 layers, or since int8 would gain neither "
            f"time nor memory on this CPU: {names}\n"
        )


def _graphs(graphs: Sequence[Graph]) -> Iterator[Table]:
    if graphs:
        rows = [(*graph, str(count)) for graph, count in Counter(graphs).items()]
        title = f"{len(graphs)} graph{'s' * (len(graphs) > 1)}"
        yield table_of(title, ("Of", "Why it was made"), ("Graphs",), rows)


def _steps(steps: Sequence[Step]) -> Table | Text:
    """A row for each step of a repeated layer."""
    if not steps:
        return Text("Nothing ran on Treadle.\n")
    rows = [
        (_pattern([step.module for step in group]), *group[0][1:3], *_figures(group))
        for group in _grouped(steps, lambda step: (_INDEX.sub("*", step.module), *step[1:3]))
    ]
    title = f"On Treadle: {milliseconds(_seconds(steps))}"
    return table_of(title, ("Module", "Operation", "Kernel"), ("Calls", "Time"), rows)


def _left(left: Sequence[Left]) -> Table | Text:
    """A row for each cause."""
    if not left:
        return Text("Nothing was left to PyTorch.\n")
    rows = []
    for group in _grouped(left, lambda each: each[1:3]):
        module, operation, reason = group[0][:3]
        others = f" and {len(group) - 1} more" if len(group) > 1 else ""
        rows.append(((module or "(model)") + others, operation, reason, *_figures(group)))
    title = f"Left to PyTorch: {milliseconds(_seconds(left))}"
    return table_of(title, ("Module", "Operation", "Reason"), ("Calls", "Time"), rows)


def _grouped(rows: Iterable[_Row], key: Callable[[_Row], object]) -> list[list[_Row]]:
    """The costliest first."""
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return sorted(groups.values(), key=_seconds, reverse=True)


def _pattern(names: Sequence[str]) -> str:
    """Of names that differ only in their indices. Those that differ become a star."""
    indices = zip(*map(_INDEX.findall, names), strict=True)
    shown = (each[0] if len(set(each)) == 1 else "*" for each in indices)
    return _INDEX.sub(lambda _: next(shown), names[0])


def _figures(rows: Sequence[Step] | Sequence[Left]) -> tuple[str, str]:
    calls = sum(row.calls for row in rows)
    return (str(calls), milliseconds(_seconds(rows))) if calls else ("", "")


def _rest(report: Report) -> Text:
    rest = milliseconds(report.other_seconds)
    return Text(f"All else, such as tokenizing and Python's own work: {rest}")


def _seconds(rows: Iterable[Step | Left]) -> float:
    return sum(row.seconds for row in rows)
