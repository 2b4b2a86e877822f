"""What `report` returns, and the tables that it prints as."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rich.table import Table
from rich.text import Text

from treadle._report.tables import milliseconds, rendered, table_of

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
        tables = _summary(self), *_quantization(self), _steps(self.steps), _left(self.left)
        return rendered((*tables, _rest(self)))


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


def _steps(steps: Sequence[Step]) -> Table | Text:
    if not steps:
        return Text("Nothing ran on Treadle.\n")
    rows = [(*step[:3], str(step.calls), milliseconds(step.seconds)) for step in steps]
    title = f"On Treadle: {milliseconds(sum(step.seconds for step in steps))}"
    return table_of(title, ("Module", "Operation", "Kernel"), ("Calls", "Time"), rows)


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
        figures = (str(calls), milliseconds(_seconds(group))) if calls else ("", "")
        rows.append(((module or "(model)") + others, operation, reason, *figures))
    title = f"Left to PyTorch: {milliseconds(_seconds(left))}"
    return table_of(title, ("Module", "Operation", "Reason"), ("Calls", "Time"), rows)


def _rest(report: Report) -> Text:
    steps = sum(step.seconds for step in report.steps)
    rest = max(report.treadle_seconds - steps - _seconds(report.left), 0)
    return Text(f"All else, such as tokenizing and Python's own work: about {milliseconds(rest)}")


def _seconds(left: Iterable[Left]) -> float:
    return sum(each.seconds for each in left)
