"""What `report` returns for an ONNX file, and the tables that it prints as."""

from dataclasses import dataclass

from rich.table import Table
from rich.text import Text

from treadle._bench.text import printable
from treadle._model import Step
from treadle._report.tables import milliseconds, rendered, table_of


@dataclass(frozen=True, repr=False)
class FileReport:
    path: str
    settings: dict[str, bool | int | str | None]  # The keywords of `load`.
    input_shapes: dict[str, tuple[int, ...]]
    load_seconds: float
    first_call_seconds: float
    treadle_seconds: float
    onnxruntime_seconds: float | None
    # Against ONNX Runtime, without `quantize` and `fast_math`. None if there is nothing to compare.
    error: float | None
    rounding_error: float | None  # What those two add, if either is set.
    steps: tuple[Step, ...]
    remark: str = ""  # Why a figure is missing.

    @property
    def speedup(self) -> float | None:
        return self.onnxruntime_seconds and self.onnxruntime_seconds / self.treadle_seconds

    def __repr__(self) -> str:
        keywords = ", ".join(f"{name}={value!r}" for name, value in self.settings.items())
        inputs = ", ".join(f"{name} {list(shape)}" for name, shape in self.input_shapes.items())
        lines = [f"treadle.load({self.path!r}, {keywords})", f"Inputs: {inputs or 'none'}"]
        texts = [Text(printable(line)) for line in (*lines, self.remark) if line]
        return rendered((*texts, _summary(self), _steps(self.steps)))


def _summary(report: FileReport) -> Table:
    figures = {
        "Load": f"{report.load_seconds:.3f} s",
        "First call": milliseconds(report.first_call_seconds),
        "Treadle": milliseconds(report.treadle_seconds),
    }
    if report.onnxruntime_seconds is not None:
        figures["ONNX Runtime"] = milliseconds(report.onnxruntime_seconds)
        figures["Speed-up"] = f"{report.speedup:.2f}x"
    if report.error is not None:
        figures["Error in float"] = f"{report.error:.1e}"
    if report.rounding_error is not None:
        figures["Added by rounding"] = f"{report.rounding_error:.1e}"
    return table_of("", (), list(figures), [list(figures.values())])


def _steps(steps: tuple[Step, ...]) -> Table:
    total = sum(step.seconds for step in steps)
    rows = [
        (
            printable(step.label),
            step.operation,
            step.kernel,
            "x".join(map(str, step.shape)),
            milliseconds(step.seconds),
            f"{step.seconds / (total or 1):.1%}",
        )
        for step in steps
    ]
    title = f"Steps, each timed by itself: {milliseconds(total)}"
    return table_of(title, ("Node", "Operation", "Kernel"), ("Shape", "Time", "Share"), rows)
