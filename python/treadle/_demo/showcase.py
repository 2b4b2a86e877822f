"""What the demo needs to know of a model, and how it calls one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from treadle._bench.timing import Loop

Inputs = Mapping[str, torch.Tensor]
"""A model's arguments, by keyword."""


@dataclass(frozen=True)
class Showcase:
    title: str
    model: torch.nn.Module
    inputs: Mapping[str, Inputs]
    remark: Callable[[torch.nn.Module], str] | None = None
    """Says in words what the model makes of its input."""


def answers(model: Callable[..., Any], inputs: Inputs) -> list[torch.Tensor]:
    """The tensors that the model returns."""
    output = model(**inputs)
    values = output.values() if isinstance(output, Mapping) else [output]
    return [value for value in values if isinstance(value, torch.Tensor)]


def inference_loop(model: Callable[..., Any], inputs: Inputs) -> Loop:
    @torch.inference_mode()
    def run(calls: int) -> None:
        for _ in range(calls):
            model(**inputs)

    return Loop(run)
