"""From a new process to a file's first answer, and its memory then, against ONNX Runtime."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench import report
from bench.rivals import ONNX_RUNTIME, PYTORCH
from bench.session import Session, Suite

_ROUNDS = 3
_HEADINGS = ("Name", "Shape", "Treadle s", f"{ONNX_RUNTIME} s", "Ratio", "Treadle MB", "Its MB")
_FIRST_CALLS = {
    "Treadle": "import treadle; model = treadle.load(path, threads=threads); model(**inputs)",
    ONNX_RUNTIME: """
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = threads
model = onnxruntime.InferenceSession(path, options)
model.run(None, inputs)""",
}
_SCRIPT = """
import json, sys, time
import numpy
path, threads, inputs = sys.argv[1], int(sys.argv[2]), dict(numpy.load(sys.argv[3]))
{first_call}
answered = time.monotonic()
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
print(json.dumps([answered, int(status["VmRSS"].split()[0]) * 1024]))
"""


def _start(who: str, path: Path, threads: int, inputs: Path) -> tuple[float, float]:
    """Seconds and bytes."""
    script = _SCRIPT.format(first_call=_FIRST_CALLS[who])
    started = time.monotonic()
    printed = subprocess.check_output([sys.executable, "-c", script, path, str(threads), inputs])
    answered, resident = json.loads(printed)
    return answered - started, resident


def _run(session: Session) -> Iterator[report.Table]:
    from bench.models import files

    threads = max(session.thread_counts)
    rows, results = [], []
    for problem, make in files.chosen(session):
        file = make()
        with tempfile.TemporaryDirectory() as folder:
            np.savez(inputs := Path(folder, "inputs.npz"), allow_pickle=False, **file.inputs)
            rounds = [
                [_start(who, file.path, threads, inputs) for who in _FIRST_CALLS]
                for _ in range(_ROUNDS)
            ]
        (ours, our_bytes), (theirs, their_bytes) = np.median(rounds, 0).tolist()
        ratio = statistics.median(rival[0] / own[0] for own, rival in rounds)
        cells = f"{ours:.2f}", f"{theirs:.2f}", f"{ratio:.2f}"
        sizes = f"{our_bytes / 1e6:.0f}", f"{their_bytes / 1e6:.0f}"
        rows.append([problem.name, problem.shape, *cells, *sizes])
        results.append({"name": problem.name, "shape": problem.shape, "rounds": rounds})
    if rows:
        title = f"ONNX files, the first answer of a process, {report.describe_threads(threads)}"
        yield report.Table(title, _HEADINGS, rows, {"threads": threads, "results": results})


SUITE = Suite(_run, rivals=[ONNX_RUNTIME], needs=[PYTORCH, ONNX_RUNTIME])
