"""Times each model in PyTorch and on Treadle, in turns, and compares the answers."""

import copy
import statistics
import time

import rich.box
import rich.console
import rich.table
import torch

import treadle
from treadle._bench import timing
from treadle._demo import hub, minilm, resnet, showcase, tts_angular
from treadle._demo.showcase import Inputs, Showcase
from treadle._report.error import relative_error

_MODELS = (minilm.load, resnet.load, tts_angular.load)
_SECONDS = 1
"""Spent on timing each side on each input."""


def run(name: str | None) -> None:
    """Shows that model, or else one each for text, images and speech."""
    showcase.quiet_transformers()
    showcases = [hub.load(name)] if name else (load() for load in _MODELS)
    console = rich.console.Console(markup=False, emoji=False, highlight=False)
    console.print(
        f"Treadle on {treadle.isa()} kernels, against PyTorch {torch.__version__}; "
        f"threads: {torch.get_num_threads()}\n"
        "treadle.optimize(model, freeze=True, compile=True)"
    )
    for each in showcases:
        _show(each, console)


def _show(shown: Showcase, console: rich.console.Console) -> None:
    console.print(f"\n{shown.title}", style="bold", soft_wrap=True)
    plain = copy.deepcopy(shown.model)  # Faster than weights that lie unaligned in a mapped file.
    optimized = treadle.optimize(copy.deepcopy(shown.model), freeze=True, compile=True)
    table = rich.table.Table("Input", box=rich.box.SIMPLE_HEAD)
    for heading in "PyTorch", "Treadle", "Speed-up", "Error", "First call":
        table.add_column(heading, justify="right", overflow="fold")
    with torch.inference_mode():
        for name, inputs in shown.inputs.items():
            with console.status(f"Compiling for {name}"):
                start = time.perf_counter()
                answers = showcase.answers(optimized, inputs)
                first_call = time.perf_counter() - start
            error = relative_error(answers, showcase.answers(plain, inputs))
            times = _compare(plain, optimized, inputs)
            table.add_row(name, *times, f"{error:.1e}", f"{first_call:.1f} s")
        console.print(table)
        if shown.remark:
            console.print(shown.remark(optimized), soft_wrap=True)


def _compare(plain: torch.nn.Module, optimized: torch.nn.Module, inputs: Inputs) -> list[str]:
    loops = [showcase.inference_loop(model, inputs) for model in (plain, optimized)]
    theirs, ours = timing.alternate(loops, _SECONDS)
    medians = [f"{statistics.median(times) * 1e3:.1f} ms" for times in (theirs, ours)]
    return [*medians, f"{timing.ratio(ours, theirs):.2f}x"]
