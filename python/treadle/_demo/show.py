"""Times each model in PyTorch and on Treadle, in turns, and compares the answers."""

import copy
import statistics
from functools import partial
from itertools import product
from typing import Literal

import rich.box
import rich.console
import rich.table
import torch

import treadle
from treadle._bench import timing
from treadle._demo import downloads, generation, hub, minilm, resnet, showcase, tts_angular
from treadle._demo.showcase import Inputs, Showcase
from treadle._report.error import relative_error

_MODELS = (minilm.load, resnet.load, tts_angular.load)
_QUANTIZE: tuple[Literal["int8"] | None, ...] = (None, "int8")
_SECONDS = 1
"""Spent on timing each side on each input."""


def run(name: str | None) -> None:
    """Shows that model, or else one each for text, images, speech and generation."""
    downloads.quiet_transformers()
    showcases = [hub.load(name)] if name else (load() for load in _MODELS)
    console = rich.console.Console(markup=False, emoji=False, highlight=False)
    console.print(
        f"Treadle on {treadle.isa()} kernels, against PyTorch {torch.__version__}; "
        f"threads: {torch.get_num_threads()}\n"
        'treadle.optimize(model, freeze=True, compile=True), and with quantize="int8"'
    )
    for each in showcases:
        _show(each, console)
    if not name:
        generation.show(console)


def _show(shown: Showcase, console: rich.console.Console) -> None:
    console.print(f"\n{shown.title}", style="bold", soft_wrap=True)
    plain = copy.deepcopy(shown.model)  # Faster than weights that lie unaligned in a mapped file.
    models = {
        quantize or "f32": treadle.optimize(
            copy.deepcopy(shown.model), freeze=True, compile=True, quantize=quantize
        )
        for quantize in _QUANTIZE
    }
    table = rich.table.Table("Input", "Type", box=rich.box.SIMPLE_HEAD, collapse_padding=True)
    for heading in "PyTorch", "Treadle", "Speed-up", "Error", "First call":
        table.add_column(heading, justify="right", overflow="fold")
    with torch.inference_mode():
        for (name, inputs), (kind, model) in product(shown.inputs.items(), models.items()):
            with console.status(f"Compiling for {name}"):
                answers, first_call = timing.timed(partial(showcase.answers, model, inputs))
            error = relative_error(answers, showcase.answers(plain, inputs))
            times = _compare(plain, model, inputs)
            table.add_row(name, kind, *times, f"{error:.1e}", f"{first_call:.1f} s")
        console.print(table)
        if shown.remark:
            remark, in_int8 = map(shown.remark, models.values())
            console.print(remark, soft_wrap=True)
            console.print("So too in int8." if in_int8 == remark else f"In int8: {in_int8}")


def _compare(plain: torch.nn.Module, optimized: torch.nn.Module, inputs: Inputs) -> list[str]:
    loops = [showcase.inference_loop(model, inputs) for model in (plain, optimized)]
    theirs, ours = timing.alternate(loops, _SECONDS)
    medians = [f"{statistics.median(times) * 1e3:.1f} ms" for times in (theirs, ours)]
    return [*medians, f"{timing.ratio(ours, theirs):.2f}x"]
