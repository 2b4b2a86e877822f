"""Plots speed against error from a run of `models-int8`: `python -m bench.chart run.json x.svg`."""

import argparse
import json
import math
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bench import report
from bench.rivals import FASTEST, ONNX_RUNTIME, OPENVINO, PYTORCH, TREADLE_F32
from treadle._bench.errors import BenchError

TITLE = "Whole models, int8, compiled, frozen"
"""How the titles of the tables to draw begin."""

_OURS = "Treadle int8"
_MARKS = {
    _OURS: ("#d55e00", "*"),
    TREADLE_F32: ("#d55e00", "o"),
    f"{ONNX_RUNTIME}, dynamic": ("#0072b2", "^"),
    f"{ONNX_RUNTIME}, static": ("#0072b2", "s"),
    OPENVINO: ("#56b4e9", "D"),
    PYTORCH: ("#6b6b6b", "v"),
}
_COLUMNS = 4
_LEAST_ERROR = 2e-3
"""The axis ends here, and f32 is drawn at its end."""

_Json = Mapping[str, Any]


def check_path(path: Path) -> None:
    if path.suffix not in (".svg", ".png"):
        raise BenchError(f"the chart's name is {path.name!r}; expected it to end in .svg or .png")


def points(result: _Json) -> dict[str, tuple[float, float] | str]:
    """Each library's error and speed, with the fastest rival's as 1, or else why it has none."""
    others = {name: result["rivals"][name] for name in _MARKS if name in result["rivals"]}
    ours = result["rivals"][FASTEST]["ratio"] or 1
    return {_OURS: (result["error"], ours)} | {
        name: (each["error"], ours / each["ratio"]) if each["ratio"] else each["excuse"]
        for name, each in others.items()
    }


def draw(run: _Json, path: Path) -> None:
    """A panel for each model, on white of its own, so that it reads on a dark page too."""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    check_path(path)
    tables = [table for table in run["tables"] if table["title"].startswith(TITLE)]
    if not tables:
        raise BenchError("there is no chart to draw: the run has no table of `models-int8`")
    results, header = tables[-1]["results"], run["header"]
    rows = math.ceil(len(results) / _COLUMNS)
    figure = Figure(figsize=(10, 1.4 + 2.1 * rows), layout="constrained", dpi=150)
    panels = figure.subplots(rows, _COLUMNS, squeeze=False).ravel()
    for panel, result in zip(panels, results, strict=False):
        _draw_panel(panel, result)
    for panel in panels[len(results) :]:
        panel.remove()
    machine = f"{header['CPU']}; {header['ISA']}; {report.describe_threads(tables[-1]['threads'])}"
    figure.suptitle(f"int8: faster is up, and more exact is left\n{machine}", parse_math=False)
    figure.supylabel("Speed, with the fastest rival as 1")
    keys = [
        Line2D([], [], color=colour, marker=shape, linestyle="", markersize=9, label=name)
        for name, (colour, shape) in _MARKS.items()
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    # The same numbers give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "treadle", "svg.fonttype": "none"}):
        figure.savefig(path, facecolor="white", metadata={"Date": None})


def _draw_panel(panel: Any, result: _Json) -> None:
    missing = []
    for name, point in points(result).items():
        if isinstance(point, str):
            missing.append(f"{name}: {point}")
            continue
        colour, shape = _MARKS[name]
        size = 170 if name == _OURS else 40
        panel.scatter(max(point[0], _LEAST_ERROR), point[1], size, colour, shape, clip_on=False)
    panel.text(0.02, 0.02, "\n".join(missing), transform=panel.transAxes, fontsize=7)
    panel.set(xscale="log", xlim=(_LEAST_ERROR, 2), xlabel="Error of the output")
    panel.set_xticks([_LEAST_ERROR, 0.01, 0.1, 1], ["0", "1%", "10%", "100%"])
    panel.set_ylim(0, 1.15 * panel.get_ylim()[1])
    panel.set_title(_label(result), fontsize=10)
    panel.axhline(1, color="black", linewidth=0.6, zorder=0)
    panel.spines[["top", "right"]].set_visible(False)


def _label(result: _Json) -> str:
    batch = result["shape"].removeprefix("mb").partition("t")[0].partition("ih")[0]
    return f"{result['name']}, batch {batch}"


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
