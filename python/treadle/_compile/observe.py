"""Tells `report` and the tests who did the work of compiled graphs."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from treadle._native import Math


class Step(NamedTuple):
    label: str  # The path of its module, or else the name of its node.
    operation: str  # Such as "conv + batch_norm + residual + relu".
    kernel: str
    shape: tuple[int, ...]
    seconds: float


class ProgramRun(NamedTuple):
    steps: list[Step]
    # The bytes of each packed weight, by a number that is the same in all runs that share it.
    packed: dict[int, int]
    math: frozenset[Math]  # Of its products.


class LeftNode(NamedTuple):
    """A node that PyTorch ran."""

    op: str  # Such as "aten.cumsum.default".
    module: str  # Its path, or "" in the outermost one.
    reason: str
    seconds: float


@dataclass
class Observation:
    events: list[ProgramRun | LeftNode] = field(default_factory=list)  # In the order they ran.

    @property
    def runs(self) -> list[ProgramRun]:
        return [event for event in self.events if isinstance(event, ProgramRun)]

    @property
    def left(self) -> list[LeftNode]:
        return [event for event in self.events if isinstance(event, LeftNode)]

    @property
    def packed_bytes(self) -> int:
        return sum({key: size for run in self.runs for key, size in run.packed.items()}.values())


current: ContextVar[Observation | None] = ContextVar("observation", default=None)


@contextlib.contextmanager
def observe() -> Iterator[Observation]:
    """Records the calls that this thread makes in the block, whenever they were compiled."""
    observation = Observation()
    token = current.set(observation)
    try:
        yield observation
    finally:
        current.reset(token)


graphs: ContextVar[list[tuple[str, str]] | None] = ContextVar("graphs", default=None)


@contextlib.contextmanager
def graphs_made() -> Iterator[list[tuple[str, str]]]:
    """Lists those that this thread compiles in the block, each as its function and its reason."""
    made: list[tuple[str, str]] = []
    token = graphs.set(made)
    try:
        yield made
    finally:
        graphs.reset(token)
