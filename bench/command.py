"""Checks the answers of Treadle and its rivals, then times them in alternation."""

import argparse
import importlib
import json
import math
import os
import sys
import time
import traceback
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from bench import chart, native, output, report, rivals, suites
from bench.session import CACHE, Session, Suite
from treadle._bench import benchdnn, machine
from treadle._bench.errors import BenchError
from treadle._bench.machine import thread_count


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    try:
        _run(options)
    except (BenchError, OSError, MemoryError) as error:
        sys.exit(f"bench: {error}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("problems", nargs="*", help="your own, such as ic512oc512, t50sic256 or ic64ih56oc64kh3")
    add("--workload", type=Path, metavar="FILE", help="a file of your own problems")
    add(
        "--suites",
        nargs="+",
        type=_suite_choice,
        default=suites.NAMES,
        metavar="NAME",
        help=f"{', '.join(suites.NAMES)}; or how names start, such as rnn (default: all)",
    )
    add("--rivals", nargs="+", choices=rivals.BY_OPTION, default=list(rivals.BY_OPTION))
    add("--filter", nargs="+", default=[], metavar="TEXT", help="a part of name/shape")
    add("--threads", nargs="+", type=thread_count, metavar="N", help="default: 1 and all")
    add("--seconds", type=_seconds, default=0.1, help="per layer; x10 per model (default: 0.1)")
    add("--isa", choices=rivals.ISA_CAPS, help="cap Treadle, and the rivals that can be capped")
    add("--json", type=_output_path, metavar="FILE", help="also write the numbers to this file")
    add("--markdown", type=_output_path, metavar="FILE", help="also write the tables to this file")
    add(
        "--chart", type=_output_path, metavar="FILE", help="draw `models-int8` into this SVG or PNG"
    )
    return parser


def _suite_choice(text: str) -> str:
    if not suites.select([text]):
        known = ", ".join(suites.NAMES)
        raise argparse.ArgumentTypeError(f"no suite's name starts with {text!r}; there are {known}")
    return text


def _seconds(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a finite time of 0 or more")
    return float(text)


def _output_path(text: str) -> Path:
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is not a file in a folder that exists")
    return path


def _run(options: argparse.Namespace) -> None:
    if options.chart:
        chart.check_path(options.chart)
        if "models-int8" not in suites.select(options.suites):
            raise BenchError("--chart needs the suite `models-int8`")
    problems = benchdnn.parse(options.problems, "arguments") if options.problems else []
    if options.workload:
        problems += benchdnn.read_file(options.workload)
    if options.isa:
        rivals.cap_isa(options.isa)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime would report to its makers.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(CACHE / "inductor")
    session = Session(
        rivals.find([rivals.BY_OPTION[name] for name in options.rivals], options.isa),
        sorted(set(options.threads or [1, len(os.sched_getaffinity(0))])),
        options.seconds,
        problems,
        options.filter,
    )
    header = {
        "CPU": machine.cpu(),
        "ISA": native.isa(),
        **session.rivals.versions,
        **session.rivals.absent,
    }
    print(*output.describe(header), sep="\n")
    print("A ratio is the rival's time over Treadle's: above 1, Treadle is faster.", flush=True)

    tables: list[report.Table] = []
    failed = []
    for name in suites.select(options.suites):
        start = time.perf_counter()
        try:
            for table in _run_suite(name, session):
                output.show(table)
                tables.append(table)
                _save(options, header, tables)
            if options.chart and name == "models-int8":
                chart.draw(json.loads(output.as_json(header, tables)), options.chart)
        except Exception as error:  # The other suites do not depend on this one.
            failed.append(name)
            trace = str(error) if isinstance(error, BenchError) else traceback.format_exc()
            print(f"\n{name} failed: {trace}", file=sys.stderr)
        print(f"{name} took {time.perf_counter() - start:.0f} s", file=sys.stderr)
    if failed:
        raise BenchError(f"these suites failed: {', '.join(failed)}")
    if not tables:
        raise BenchError("nothing to measure with this choice of suites, rivals and filter")


def _save(
    options: argparse.Namespace, header: Mapping[str, str], tables: Sequence[report.Table]
) -> None:
    """After each table, so that an interrupted run keeps what it has measured."""
    for path, render in (options.json, output.as_json), (options.markdown, output.as_markdown):
        if path:
            path.write_text(render(header, tables), encoding="utf-8")


def _run_suite(name: str, session: Session) -> Iterable[report.Table]:
    suite: Suite = importlib.import_module(f"bench.suites.{name.replace('-', '_')}").SUITE
    if not any(rival in session.rivals for rival in suite.rivals):
        return []
    for rival in suite.needs:
        if rival in session.rivals.absent:
            print(f"\n{name}: left out ({rival}: {session.rivals.absent[rival]})")
            return []
    return suite.run(session)
