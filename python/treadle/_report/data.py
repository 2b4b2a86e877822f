"""What `report` returns, and the tables that it prints as."""

import io
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_WIDTH = 120
_COSTLIEST = 8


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

    @property
    def speedup(self) -> float:
        return self.pytorch_seconds / self.treadle_seconds

    def __repr__(self) -> str:
        text = io.StringIO()
        console = Console(file=text, width=_WIDTH, color_system=None, force_jupyter=False)
        tables = _summary(self), *_quantization(self), _steps(self.steps), _left(self.left)
        for part in *tables, _rest(self):
            console.print(part)
        return "\n".join(line.rstrip() for line in text.getvalue().rstrip().splitlines())


def _summary(report: Report) -> Table:
    keywords = ", ".join(f"{name}={value!r}" for name, value in report.settings.items())
    headings = "PyTorch", "Treadle", "Speed-up", "Error", "First call", "Packed weights"
    is_frozen = report.settings["freeze"]
    row = (
        _milliseconds(report.pytorch_seconds),
        _milliseconds(report.treadle_seconds),
        f"{report.speedup:.2f}x",
        "nothing to compare" if report.error is None else f"{report.error:.1e}",
        f"{report.first_call_seconds:.2f} s",
        f"{report.packed_bytes / 1e6:.2f} MB" if is_frozen else "none: try freeze=True",
    )
    return _table(f"treadle.optimize(model, {keywords})", (), headings, [row])


def _quantization(report: Report) -> Iterator[Table | Text]:
    if report.quantized:
        rows = [
            (name or "(model)", f"{error:.1e}", "" if effect is None else f"{effect:.1e}")
            for name, error, effect in report.quantized[:_COSTLIEST]
        ]
        title = f"Of {len(report.quantized)} in int8, these add most to the error; try exclude"
        yield _table(title, ("Module",), ("Its own error", "The model's, from it alone"), rows)
    if report.in_float:
        names = ", ".join(name or "(model)" for name in report.in_float)
        yield Text(
            "In float, as first, depthwise or thin 1x1 layers, or since int8 would gain neither "
            f"time nor memory on this CPU: {names}\n"
        )


def _steps(steps: Sequence[Step]) -> Table | Text:
    if not steps:
        return Text("Nothing ran on Treadle.\n")
    rows = [(*step[:3], str(step.calls), _milliseconds(step.seconds)) for step in steps]
    title = f"On Treadle: {_milliseconds(sum(step.seconds for step in steps))}"
    return _table(title, ("Module", "Operation", "Kernel"), ("Calls", "Time"), rows)


def _left(left: Sequence[Left]) -> Table | Text:
    """A row for each cause, the costliest first."""
    if not left:
        return Text("Nothing was left to PyTorch.\n")
    causes = defaultdict(list)
    for each in left:
        causes[each.operation, each.reason].append(each)
    rows = []
    for group in sorted(causes.values(), key=lambda group: -_seconds(group)):
        module, operation, reason = group[0][:3]
        others = f" and {len(group) - 1} more" if len(group) > 1 else ""
        calls = sum(each.calls for each in group)
        figures = (str(calls), _milliseconds(_seconds(group))) if calls else ("", "")
        rows.append(((module or "(model)") + others, operation, reason, *figures))
    title = f"Left to PyTorch: {_milliseconds(_seconds(left))}"
    return _table(title, ("Module", "Operation", "Reason"), ("Calls", "Time"), rows)


def _rest(report: Report) -> Text:
    steps = sum(step.seconds for step in report.steps)
    rest = max(report.treadle_seconds - steps - _seconds(report.left), 0)
    return Text(f"All else, such as tokenizing and Python's own work: about {_milliseconds(rest)}")


def _seconds(left: Iterable[Left]) -> float:
    return sum(each.seconds for each in left)


def _table(
    title: str, texts: Sequence[str], figures: Sequence[str], rows: Iterable[Sequence[str]]
) -> Table:
    table = Table(title=Text(title), title_justify="left", box=box.SIMPLE_HEAD)
    table.min_width = len(title)
    for heading in texts:
        table.add_column(heading, overflow="fold")
    for heading in figures:
        table.add_column(heading, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*map(Text, row))  # A plain string would be read as markup.
    return table


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.3f} ms"
