"""Finds who did each piece of the work of one call, and how long it took."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from torch import nn

from treadle import _native
from treadle._bench import timing
from treadle._compile.observe import observe
from treadle._report.data import Left, Step
from treadle._torch import coverage
from treadle.nn._layer import Layer

_Row = TypeVar("_Row", Step, Left)


class Work(NamedTuple):
    steps: tuple[Step, ...]
    left: tuple[Left, ...]
    packed_bytes: int

    def within(self, seconds: float) -> "Work":
        """The call that is taken apart may be slower than the usual one, which takes `seconds`."""
        parts = sum(row.seconds for row in self.steps) + sum(row.seconds for row in self.left)
        if parts <= seconds:
            return self
        steps, left = _scaled(self.steps, seconds / parts), _scaled(self.left, seconds / parts)
        return self._replace(steps=steps, left=left)


def compiled_work(model: nn.Module, call: Callable[[], object]) -> Work:
    with observe() as seen:
        call()
    steps = [
        Step(step.label, step.operation, step.kernel, 1, step.seconds)
        for run in seen.runs
        for step in run.steps
    ]
    left = [Left(node.module, node.op, node.reason, 1, node.seconds) for node in seen.left]
    if not seen.events:
        left = _obstacles(model, compiled=True) or [
            Left("", type(model).__name__, "the call reached no graph that could be compiled")
        ]
    return Work(_merged(steps), _merged(left), seen.packed_bytes)


def layer_work(model: nn.Module, call: Callable[[], object]) -> Work:
    """Leaves timers in the model. They are not hooks, which would turn off PyTorch's fast paths."""
    steps: list[Step] = []
    left: list[Left] = []
    obstacles = {each.module: each for each in _obstacles(model, compiled=False)}

    def with_timer(name: str, module: nn.Module) -> Callable[..., Any]:
        forward, kind = module.forward, type(module).__name__
        reason = "it has no Treadle layer; pass compile=True"
        if isinstance(module, Layer):
            reason = "Treadle's layer does not take these arguments"

        def run(*args: Any, **kwargs: Any) -> Any:
            before = Counter(_native.call_counts())
            result, seconds = timing.timed(lambda: forward(*args, **kwargs))
            if kernels := Counter(_native.call_counts()) - before:
                steps.append(Step(name, kind, ", ".join(kernels), 1, seconds))
            else:
                cause = obstacles[name].reason if name in obstacles else reason
                left.append(Left(name, kind, cause, 1, seconds))
            return result

        return run

    for name, module in model.named_modules():
        if isinstance(module, Layer) or not any(True for _ in module.children()):
            vars(module)["forward"] = with_timer(name, module)
    call()
    return Work(_merged(steps), _merged([*left, *obstacles.values()]), _packed_bytes(model))


def _obstacles(model: nn.Module, *, compiled: bool) -> list[Left]:
    names = {module: name for name, module in model.named_modules()}
    return [
        Left(names[module], type(module).__name__, reason)
        for module, _, reason in coverage.obstacles(names, compiled=compiled)
        if reason is not None
    ]


def _packed_bytes(model: nn.Module) -> int:
    packed = set()
    for layer in model.modules():
        if isinstance(layer, Layer) and layer._treadle_freeze:
            with contextlib.suppress(_native.Error):
                packed.add(layer._treadle_pack())
    return sum(weights.nbytes for weights in packed if weights is not None)


def _scaled(rows: Iterable[_Row], factor: float) -> tuple[_Row, ...]:
    return tuple(row._replace(seconds=row.seconds * factor) for row in rows)


def _merged(rows: Iterable[_Row]) -> tuple[_Row, ...]:
    """A loop, as in `generate`, runs the same steps again and again."""
    merged: dict[tuple[str, ...], _Row] = {}
    for row in rows:
        if (same := merged.get(row[:3])) is not None:
            row = row._replace(calls=same.calls + row.calls, seconds=same.seconds + row.seconds)
        merged[row[:3]] = row
    return tuple(merged.values())
