"""The resident memory of training steps, in a process for each contender.

It inherits Inductor's cache from the run that timed them.
"""

import ctypes
import gc
import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from bench import report
from bench.models import own_process, problems
from bench.rivals import FASTEST
from treadle._bench.errors import CannotRunError
from treadle._bench.problem import Problem

_STEPS = 2


def tabulate(timed: report.Table, chosen: Sequence[Problem]) -> report.Table:
    """For the contenders that have a time in `timed`, each in the layout that gave it."""
    threads = cast(int, timed.data["threads"])
    results, notes = [], []
    for problem, result in zip(chosen, cast(list[Any], timed.data["results"]), strict=True):
        peaks = {}
        for who, outcome in {"Treadle": result, **result["rivals"]}.items():
            if outcome["seconds"] and who != FASTEST:
                try:
                    peaks[who] = own_process.run(
                        __name__, problem, who, outcome["detail"], str(threads)
                    )
                except CannotRunError as error:
                    notes.append(f"{who} on {problem.name}: {error}")
        results.append({"name": problem.name, "shape": problem.shape, "bytes": peaks})
    return _table(results, threads, notes)


def _table(
    results: Sequence[Mapping[str, Any]], threads: int, notes: Sequence[str]
) -> report.Table:
    names = list(dict.fromkeys(who for result in results for who in result["bytes"]))
    rows = []
    for result in results:
        row = [result["name"], result["shape"]]
        for who in names:
            measured = result["bytes"].get(who)
            row += [f"{measured[key] / 1e6:.0f}" if measured else "" for key in ("peak", "added")]
        rows.append(row)
    title = f"Whole models, training, compiled, peak memory, {report.describe_threads(threads)}"
    headings = ["Name", "Shape", *(each for who in names for each in (f"{who} MB", "Added"))]
    meaning = "Added is the peak less what the process held with the model loaded and not yet run."
    data = {"threads": threads, "results": results}
    return report.Table(title, headings, rows, data, [meaning, *notes])


def _status_bytes(key: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().partition(f"{key}:")[2].split()[0])


def _start_afresh() -> None:
    """Gives freed memory back to the system, and lowers the recorded peak to what is left."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")


def _measure_here(line: str, who: str, layout: str, threads: str) -> dict[str, int]:
    """What compiling keeps counts, and what it has freed does not."""
    import torch

    from bench.models import fine_tuning

    torch.set_num_threads(int(threads))
    [problem] = problems.parse(line)
    step = fine_tuning.Step(problem, who, layout)
    _start_afresh()
    loaded = _status_bytes("VmRSS")
    step.compile()
    _start_afresh()
    for _ in range(_STEPS):
        step()
    peak = _status_bytes("VmHWM")
    return {"peak": peak, "added": peak - loaded}


if __name__ == "__main__":
    print(json.dumps(_measure_here(*sys.argv[1:])))
