"""`treadle bench`. All input is read and checked before PyTorch is imported."""

import io
import json
import os
import re
import sys
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

import treadle
from treadle._bench import batch_words, benchdnn, machine, progress, text
from treadle._bench.errors import BenchError, CannotRunError, WorkloadError, WrongAnswerError
from treadle._bench.problem import parse_problem
from treadle._bench.workload import Workload
from treadle._cli import results
from treadle._cli.extras import require

_HARMLESS_OPTIONS = re.compile(
    r"attr-.*|d?tag|strides|bia_mask|runtime_dims_masks|trivial-strides|(skip-)?impl"
    r"|inplace|stat_tag|ss_dt|ddt"
    r"|mode|mode-modifier|engine|verbose|(max-ms|fix-times)-per-prb|perf-template"
)
"""Of benchdnn's other options, those that may be pasted with a problem. The rest are mistakes."""
_DISTURBING_VARIABLES = re.compile(r"(ONEDNN|DNNL|MKLDNN|MKL)_(VERBOSE|DEFAULT_FPMATH_MODE)")
"""They would print into the results, or change what f32 means."""


def run(inputs: Sequence[str], threads: int | None, *, as_json: bool) -> None:
    workload = read(inputs)
    if not workload.uses:
        raise _nothing_to_time(workload)
    require("bench", ["torch"])
    for name in filter(_DISTURBING_VARIABLES.fullmatch, list(os.environ)):
        del os.environ[name]
    report, wrong_answers = _measure(workload, threads)
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        results.show(report)
    if wrong_answers:
        raise wrong_answers[0]


def read(inputs: Sequence[str]) -> Workload:
    if not inputs:
        raise BenchError("bench needs a log, a batch file or a problem; see `treadle bench --help`")
    workload = Workload()
    reader = benchdnn.Reader(skip=workload.skip)
    for number, word in enumerate(inputs, start=1):
        place = f"argument {number}"
        if word == "-":
            if sys.stdin is None or sys.stdin.closed:
                raise WorkloadError(place, "standard input is closed, or was read already")
            lines = text.lines(cast(io.BufferedReader, sys.stdin.buffer))
            workload.add_file(lines, "stdin", None, reader.options)
        elif os.access(word, os.F_OK):
            workload.add_file(text.file_lines(Path(word)), word, Path(word), reader.options)
        elif word != "--":
            if (
                not batch_words.is_option(word)
                and reader.options.get("driver") not in benchdnn.OTHER_DRIVERS
            ):
                _check_is_problem(word, reader.options)
            workload.add_problems(reader.take(word, place))
            for key in reader.options.keys() - benchdnn.USED_OPTIONS:
                if word.startswith(f"--{key}=") and not _HARMLESS_OPTIONS.fullmatch(key):
                    raise WorkloadError(place, f"unknown option --{key}")
    workload.unmatched += reader.unmatched
    return workload


def _check_is_problem(word: str, options: Mapping[str, str]) -> None:
    try:
        parse_problem(word, options, word)
    except WorkloadError as error:
        raise WorkloadError(word, f"no such file, and not a problem: {error.reason}") from error


def _nothing_to_time(workload: Workload) -> BenchError:
    if workload.unmatched and not workload.skipped:
        return BenchError("nothing to time: no problem fits --match, a POSIX basic expression")
    if not workload.skipped:
        return BenchError("nothing to time: no problem follows the options")
    skips = "; ".join(map(results.describe_skip, results.skips(workload)))
    return BenchError(f"nothing to time; skipped {skips}")


def _measure(workload: Workload, threads: int | None) -> tuple[results.Report, list[WorkloadError]]:
    """With the layers whose answers were wrong."""
    import torch

    from treadle._bench.measure import measure

    threads = threads or torch.get_num_threads()
    setting = {
        "treadle": treadle.__version__,
        "pytorch": torch.__version__,
        "cpu": machine.cpu(),
        "kernels": treadle.isa(),
        "threads": threads,
    }
    rows, wrong_answers = [], []
    for layer, use in progress.track(workload.layers()):
        try:
            with warnings.catch_warnings(action="ignore"):
                times = measure(layer, threads)
        except (CannotRunError, WrongAnswerError) as error:
            failure = WorkloadError(use.first.place, str(error))
            workload.skip(failure, use.calls)
            if isinstance(error, WrongAnswerError):
                wrong_answers.append(failure)
        else:
            rows.append(results.row(layer, use, times.treadle, times.pytorch))
    if not rows:
        raise _nothing_to_time(workload)
    return setting | results.summarize(rows, workload), wrong_answers
