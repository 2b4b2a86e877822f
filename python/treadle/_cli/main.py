"""Reads the command line, and ends every failure with a message and no traceback."""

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
from treadle._cli import bench, bench_model, info, run_model
from treadle._cli.extras import require

_BENCH_INPUTS = """\
A MODEL is an ONNX file. Its answers are checked, and it is timed, against ONNX Runtime if that is
installed. Each ARRAY is as for `treadle run`. Inputs that have none are made up: floats are random
and integers are 1. An open size is 1 for a batch, and 64 otherwise.

Without a model, each INPUT is one of:
  a log               that ONEDNN_VERBOSE=1 wrote for your program
  a batch file        of benchdnn
  -                   either of them, on standard input
  a problem           of benchdnn, such as mb1ic64ih56oc64kh3ph1 or 12x128x64:12x64x128
  an option           of benchdnn, for what follows it: --conv, --deconv, --ip, --matmul, --rnn,
                      --bnorm, --gnorm, --lnorm, --softmax, --pool, --eltwise, --dir=, --dt=,
                      --mb=, --alg=, --flags=, --axis=, --direction=, --match=, --batch=, --reset

Examples:
  treadle bench model.onnx --size sequence_length=128 --quantize int8
  ONEDNN_VERBOSE=1 python program.py > onednn.log; treadle bench onednn.log
  treadle bench --ip --dt=f32,bf16 mb128ic768oc3072
"""

_RUN_ARRAYS = """\
Each ARRAY is one of:
  FILE.npy            the next input, in the model's order
  NAME=FILE.npy       the input of that name
  FILE.npz            inputs, by the names of its arrays

Example:
  treadle run model.onnx input_ids=ids.npy attention_mask=mask.npy --output answers.npz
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
    except (BenchError, UnicodeEncodeError) as error:
        _fail(str(error))
    except _native.Error as error:
        _fail(*str(error).split("\n"))


def _fail(*lines: str) -> NoReturn:
    sys.exit("treadle: " + "\n".join(map(printable, lines)))


def _run(arguments: Sequence[str] | None) -> None:
    parser = _parser()
    # benchdnn's options hold for the problems after them, so argparse must leave them in order.
    options, inputs = parser.parse_known_args(arguments)
    if options.command == "run" or (options.command == "bench" and bench_model.is_asked(inputs)):
        if unknown := [word for word in inputs if word.startswith("-")]:
            parser.error(f"unrecognized arguments: {' '.join(unknown)}")
        (run_model if options.command == "run" else bench_model).run(inputs, options)
    elif options.command == "bench":
        if options.quantize or options.fast_math or options.size or options.shape:
            parser.error("--quantize, --fast-math, --size and --shape need an ONNX model")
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

    run = commands.add_parser(
        "run",
        help="run an ONNX model on arrays from files",
        usage="%(prog)s [options] MODEL ARRAY...",
        description="Runs an ONNX model once, and summarises its outputs.",
        epilog=_RUN_ARRAYS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    run.add_argument("model", metavar="MODEL", help="an ONNX file")
    run.add_argument(
        "-o", "--output", metavar="FILE", help="save the outputs as .npz, or a single one as .npy"
    )
    _add_load_options(run)

    timed = commands.add_parser(
        "bench",
        help="time an ONNX model's steps, or your own layers against PyTorch",
        usage="%(prog)s [options] MODEL [ARRAY...]\n"
        "       %(prog)s [--threads N] [--json] INPUT...",
        description="Times a model and each of its steps. Or checks each distinct layer's\n"
        "answers, then times it against PyTorch.",
        epilog=_BENCH_INPUTS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    _add_load_options(timed)
    timed.add_argument(
        "--size",
        action="append",
        default=[],
        metavar="AXIS=N",
        help="the size of a model's named axis, such as batch_size=8",
    )
    timed.add_argument(
        "--shape",
        action="append",
        default=[],
        metavar="NAME=SIZES",
        help="the shape of a model's input, such as x=1x3x224x224",
    )
    timed.add_argument("--json", action="store_true", help="print JSON in place of the table")
    return parser


def _add_load_options(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--threads", type=machine.thread_count, metavar="N", help="default: all that it may use"
    )
    command.add_argument(
        "--quantize", choices=["int8", "int4"], help="run a model's layers in 8 or 4 bits"
    )
    command.add_argument(
        "--fast-math", action="store_true", help="let a model multiply in bf16, if that is faster"
    )
