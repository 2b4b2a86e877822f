"""Reads the command line, and ends every failure with one line."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import treadle
from treadle import _native
from treadle._bench import machine
from treadle._bench.errors import BenchError
from treadle._bench.text import printable
from treadle._cli import bench, info
from treadle._cli.extras import require

_BENCH_INPUTS = """\
Each INPUT is one of:
  a log               that ONEDNN_VERBOSE=1 wrote for your program
  a batch file        of benchdnn
  -                   either of them, on standard input
  a problem           of benchdnn, such as mb1ic64ih56oc64kh3ph1 or 12x128x64:12x64x128
  an option           of benchdnn, for what follows it: --conv, --deconv, --ip, --matmul, --rnn,
                      --dir=, --dt=, --mb=, --alg=, --direction=, --match=, --batch=, --reset

Examples:
  ONEDNN_VERBOSE=1 python program.py > onednn.log; treadle bench onednn.log
  treadle bench --ip --dt=f32,bf16 mb128ic768oc3072
"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)}; see `{self.prog} --help`\n")


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        _run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        # Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        _fail("out of memory")
    except (BenchError, _native.Error, UnicodeEncodeError) as error:
        _fail(str(error))


def _fail(message: str) -> NoReturn:
    sys.exit(f"treadle: {printable(message)}")


def _run(arguments: Sequence[str] | None) -> None:
    parser = _parser()
    # benchdnn's options hold for the problems after them, so argparse must leave them in order.
    options, inputs = parser.parse_known_args(arguments)
    if options.command == "bench":
        bench.run(inputs, options.threads, as_json=options.json)
    elif inputs:
        parser.error(f"unrecognized arguments: {' '.join(inputs)}")
    elif options.command == "info":
        info.run()
    elif options.command == "demo":
        require("demo", ["torch", "transformers"])
        from treadle._demo import show

        show.run(options.model)
    else:
        parser.print_help()


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="treadle", description="Fast CPU operators for deep learning.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"treadle {treadle.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    commands.add_parser("info", help="show the CPU, the kernels, the threads and the versions")

    demo = commands.add_parser("demo", help="run well-known models with and without Treadle")
    demo.add_argument(
        "model",
        nargs="?",
        metavar="MODEL",
        help="a name on the Hugging Face hub, or a folder (default: text, image and speech models)",
    )

    timed = commands.add_parser(
        "bench",
        help="time your own layers against PyTorch",
        usage="%(prog)s [--threads N] [--json] INPUT...",
        description="Checks each distinct layer's answers, then times it against PyTorch.",
        epilog=_BENCH_INPUTS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    timed.add_argument(
        "--threads", type=machine.thread_count, metavar="N", help="default: as many as PyTorch uses"
    )
    timed.add_argument("--json", action="store_true", help="print JSON in place of the table")
    return parser
