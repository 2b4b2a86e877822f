"""Turns results into tables."""

import dataclasses
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from treadle._bench.errors import CannotRunError, WrongAnswerError


@dataclass(frozen=True)
class Outcome:
    """A rival's time and its ratio to Treadle's, or else why it has none."""

    seconds: float | None = None
    ratio: float | None = None
    excuse: str = ""
    detail: str = ""
    error: float | None = None

    @staticmethod
    def of_failure(error: CannotRunError | WrongAnswerError) -> "Outcome":
        excuse = "cannot run" if isinstance(error, CannotRunError) else "wrong answer"
        return Outcome(excuse=excuse, detail=str(error))


@dataclass(frozen=True)
class Result:
    name: str
    shape: str
    count: int
    flops: float
    seconds: float
    best_seconds: float
    weight_bytes: int
    read_seconds: float
    detail: str
    rivals: Mapping[str, Outcome]
    error: float | None = None
    """If the suite shows errors."""


@dataclass(frozen=True)
class ModelSummary:
    """One model against one rival, over the layers that the rival ran."""

    model: str
    rival: str
    measure: str
    layers: int
    seconds: float
    """Treadle's, with each layer counted as often as it occurs."""
    ratio: float
    lowest_shape: str
    lowest_ratio: float


@dataclass(frozen=True)
class Table:
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    data: Mapping[str, object]
    """The same numbers, unrounded."""
    notes: Sequence[str] = ()


def tabulate(
    title: str,
    threads: int,
    results: Sequence[Result],
    peaks: Mapping[str, float],
    *,
    by_model: bool = False,
) -> Table:
    rivals = list(dict.fromkeys(rival for result in results for rival in result.rivals))
    results = [
        dataclasses.replace(result, rivals=dict.fromkeys(rivals, Outcome()) | dict(result.rivals))
        for result in results
    ]
    peak = max(peaks.values())
    headings = ["Name", "Shape", "Treadle µs"]
    rates = ["GFLOP/s", "Of peak", "Of its limit"] if any(each.flops for each in results) else []
    errors = ["Error"] if results[0].error is not None else []
    headings += rates + errors
    means = ["geometric mean", *[""] * (len(headings) - 1)]
    minima = ["minimum", *means[1:]]
    summary = {}
    for rival in rivals:
        headings += [f"{rival} µs", "Ratio", *errors]
        ratios = [ratio for result in results if (ratio := result.rivals[rival].ratio)]
        mean = statistics.geometric_mean(ratios) if ratios else None
        minimum = min(ratios, default=None)
        summary[rival] = {"geometric_mean": mean, "minimum": minimum}
        means += ["", _ratio(mean), *[""] * len(errors)]
        minima += ["", _ratio(minimum), *[""] * len(errors)]
    models = _summarize_models(results) if by_model else []
    model_rows = [row for model in models for row in _model_rows(model, headings)]
    peak_text = ", ".join(f"{name} peak {flops / 1e9:.0f} GFLOP/s" for name, flops in peaks.items())
    return Table(
        f"{title}, {describe_threads(threads)}" + (f" ({peak_text})" if rates else ""),
        headings,
        [*(_row(result, peak, len(rates)) for result in results), means, minima, *model_rows],
        {
            "threads": threads,
            "peak_flops": peaks,
            "results": [dataclasses.asdict(result) for result in results],
            "summary": summary,
            "models": [dataclasses.asdict(model) for model in models],
        },
        [note for result in results for note in explain(result.name, result.shape, result.rivals)],
    )


def explain(name: str, shape: str, rivals: Mapping[str, Outcome]) -> list[str]:
    """A line for each rival that tried a problem and has no time."""
    return [
        f"{rival} on {name} {shape}: {outcome.excuse}: {outcome.detail}"
        for rival, outcome in rivals.items()
        if outcome.excuse and outcome.detail
    ]


def _summarize_models(results: Sequence[Result]) -> list[ModelSummary]:
    """Layers of one name add up to a model. Those named `group:layer` get a geometric mean."""
    layers: dict[tuple[str, str], list[tuple[float, Result]]] = {}
    for result in results:
        for rival, outcome in result.rivals.items():
            if result.name and outcome.ratio:
                model = "".join(result.name.partition(":")[:2])
                layers.setdefault((model, rival), []).append((outcome.ratio, result))
    summaries = []
    for (model, rival), timed in layers.items():
        ratios = [ratio for ratio, _ in timed]
        times = [result.count * result.seconds for _, result in timed]
        if model.endswith(":"):
            measure, mean = "geometric mean", statistics.geometric_mean(ratios)
        else:
            measure, mean = "total time", statistics.fmean(ratios, weights=times)
        lowest, layer = min(timed, key=lambda pair: pair[0])
        figures = len(timed), sum(times), mean, layer.shape, lowest
        summaries.append(ModelSummary(model.removesuffix(":"), rival, measure, *figures))
    return summaries


def _model_rows(summary: ModelSummary, headings: Sequence[str]) -> list[list[str]]:
    layers = "1 layer" if summary.layers == 1 else f"{summary.layers} layers"
    rows = [
        [f"{summary.model}, {summary.measure}", layers, microseconds(summary.seconds)],
        [f"{summary.model}, lowest", summary.lowest_shape],
    ]
    for row, ratio in zip(rows, (summary.ratio, summary.lowest_ratio), strict=True):
        row += [""] * (len(headings) - len(row))
        row[headings.index(f"{summary.rival} µs") + 1] = _ratio(ratio)
    return rows


def describe_threads(threads: int) -> str:
    return "1 thread" if threads == 1 else f"{threads} threads"


def microseconds(seconds: float) -> str:
    value = seconds * 1e6
    return f"{value:.{2 if value < 10 else 1 if value < 1000 else 0}f}"


def _ratio(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}"


def _row(result: Result, peak: float, rates: int) -> list[str]:
    arithmetic_seconds = result.flops / peak
    limit = f"{arithmetic_seconds / result.seconds:.0%} peak"
    if result.read_seconds > arithmetic_seconds:
        bandwidth = result.weight_bytes / result.read_seconds / 1e9
        limit = f"{result.read_seconds / result.seconds:.0%} of {bandwidth:.0f} GB/s"
    cells = [
        result.name,
        result.shape,
        microseconds(result.seconds),
        f"{result.flops / result.seconds / 1e9:.1f}",
        f"{arithmetic_seconds / result.seconds:.0%}",
        limit,
    ]
    if not result.flops:  # They were not counted.
        cells[3:] = [""] * rates

    def error_cells(error: float | None) -> list[str]:
        return [] if result.error is None else ["" if error is None else f"{error:.1e}"]

    cells += error_cells(result.error)
    for outcome in result.rivals.values():
        time = outcome.excuse if outcome.seconds is None else microseconds(outcome.seconds)
        cells += [time, _ratio(outcome.ratio), *error_cells(outcome.error)]
    return cells
