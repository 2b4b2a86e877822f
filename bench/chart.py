"""Draws the suite `models` from a run's JSON: `python -m bench.chart run.json chart.svg`."""

import argparse
import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bench import report
from bench.rivals import INDUCTOR, ONNX_RUNTIME, OPENVINO, PYTORCH
from treadle._bench.errors import BenchError

TITLE = "Whole models, f32, compiled, frozen"
"""How the titles of the tables to draw begin."""

_OURS = "Treadle"
_COLOURS = {
    _OURS: "#d55e00",
    ONNX_RUNTIME: "#0072b2",
    OPENVINO: "#56b4e9",
    INDUCTOR: "#6b6b6b",
    PYTORCH: "#bdbdbd",
}
_BAND = 0.8
"""The share of a model's row that its bars take."""

_Json = Mapping[str, Any]


def check_path(path: Path) -> None:
    if path.suffix not in (".svg", ".png"):
        raise BenchError(f"the chart's name is {path.name!r}; expected it to end in .svg or .png")


def speeds(result: _Json) -> dict[str, float | str]:
    """Each library's speed, with the fastest rival's as 1, or else why it has none."""
    rivals = {name: result["rivals"][name] for name in _COLOURS if name in result["rivals"]}
    ours = min((each["ratio"] for each in rivals.values() if each["ratio"]), default=None)
    theirs = {
        name: ours / each["ratio"] if each["ratio"] else each["excuse"]
        for name, each in rivals.items()
    }
    return {_OURS: ours or "no rival ran", **theirs}


def draw(run: _Json, path: Path) -> None:
    """A panel for each thread count, on white of its own, so that it reads on a dark page too."""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    check_path(path)
    tables = [table for table in run["tables"] if table["title"].startswith(TITLE)]
    if not tables:
        raise BenchError("there is no chart to draw: the run has no table of the suite `models`")
    results = tables[0]["results"]
    figure = Figure(figsize=(10, 1.6 + 0.68 * len(results)), layout="constrained", dpi=150)
    [panels] = figure.subplots(1, len(tables), sharex=True, sharey=True, squeeze=False)
    for panel, table in zip(panels, tables, strict=True):
        _draw_panel(panel, table["results"])
        panel.set_title(report.describe_threads(table["threads"]))
    panels[0].set_yticks(range(len(results)), [_label(result) for result in results])
    panels[0].set_ylim(len(results) - 0.5, -0.5)
    heading = "Speed of whole models in f32, with the fastest rival as 1"
    figure.suptitle(f"{heading}\n{run['header']['CPU']}; {run['header']['ISA']}", parse_math=False)
    keys = [
        Patch(color=_COLOURS[name], label=f"{name} {run['header'].get(name, '')}".strip())
        for name in speeds(results[0])
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=3, frameon=False)
    # The same numbers give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "treadle"}):
        figure.savefig(path, facecolor="white", metadata={"Date": None})


def _draw_panel(panel: Any, results: Sequence[_Json]) -> None:
    for row, result in enumerate(results):
        bars = speeds(result)
        height = _BAND / len(bars)
        for index, (name, speed) in enumerate(bars.items()):
            place = row - _BAND / 2 + (index + 0.5) * height
            length, text = (0, speed) if isinstance(speed, str) else (speed, "")
            if name == _OURS and length:
                text = f"{length:.2f}x, {result['seconds'] * 1e3:.1f} ms"
            bar = panel.barh(place, length, height, color=_COLOURS[name])
            panel.bar_label(bar, [text], padding=3, fontsize=9)
    panel.axvline(1, color="black", linewidth=0.6, zorder=0)
    panel.margins(x=0.3)
    panel.spines[["top", "right"]].set_visible(False)


def _label(result: _Json) -> str:
    batch = result["shape"].removeprefix("mb").partition("t")[0].partition("ih")[0]
    return f"{result['name']}\nbatch {batch}"


def _main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.chart", description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("chart", type=Path)
    options = parser.parse_args()
    try:
        draw(json.loads(options.run.read_bytes()), options.chart)
    except (BenchError, OSError, ValueError) as error:
        sys.exit(f"bench: {error}")


if __name__ == "__main__":
    _main()
