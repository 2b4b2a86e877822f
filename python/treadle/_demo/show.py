"""Times each model in PyTorch and on Treadle, in turns, and compares the answers."""

import copy
import statistics
import time
from collections.abc import Sequence

import rich.box
import rich.console
import rich.table
import torch
import transformers

import treadle
from treadle._demo import minilm, tts_angular
from treadle._demo.showcase import Showcase, Task

_MODELS = (minilm.load, tts_angular.load)
_FEWEST_ROUNDS = 3


def main(seconds: float = 2) -> None:
    """Spends about that long on timing each input."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    console = rich.console.Console(markup=False, emoji=False, highlight=False)
    console.print(
        f"Treadle on {treadle.isa()} kernels, against PyTorch {torch.__version__}; "
        f"threads: {torch.get_num_threads()}"
    )
    for load in _MODELS:
        _show(load(), seconds, console)


def _show(showcase: Showcase, seconds: float, console: rich.console.Console) -> None:
    console.print(f"\n{showcase.title}", style="bold", soft_wrap=True)
    plain = showcase.model
    optimized = treadle.optimize(copy.deepcopy(plain), freeze=True)
    table = rich.table.Table("Input", box=rich.box.SIMPLE_HEAD)
    for heading in "PyTorch", "Treadle", "Speed-up", "Largest difference":
        table.add_column(heading, justify="right", overflow="fold")
    with torch.inference_mode():
        for name, task in showcase.tasks.items():
            difference = (task(optimized) - task(plain)).abs().max()
            rounds = _alternate(task, (plain, optimized), seconds)
            times = [
                f"{statistics.median(each) * 1e3:.1f} ms" for each in zip(*rounds, strict=True)
            ]
            speed_up = statistics.median(theirs / ours for theirs, ours in rounds)
            table.add_row(name, *times, f"{speed_up:.2f}x", f"{difference:.1e}")
        console.print(table)
        if showcase.remark:
            console.print(showcase.remark(optimized), soft_wrap=True)


def _alternate(task: Task, models: Sequence[torch.nn.Module], seconds: float) -> list[list[float]]:
    """Each round's time for each model. Taking turns, they meet the same noise."""
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + seconds
    while len(rounds) < _FEWEST_ROUNDS or time.perf_counter() < deadline:
        rounds.append([_time(task, model) for model in models])
    return rounds


def _time(task: Task, model: torch.nn.Module) -> float:
    task(model)  # Takes the caches back from the other model.
    start = time.perf_counter()
    task(model)
    return time.perf_counter() - start
