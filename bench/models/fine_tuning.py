"""A classifier's forward and backward pass: compiled by Treadle or by Inductor, or eager."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

import treadle
from bench.models import zoo
from bench.rivals import INDUCTOR, PYTORCH
from treadle import _native
from treadle._bench.contenders import Array, Contender
from treadle._bench.errors import BenchError, refusing
from treadle._bench.problem import Problem
from treadle._bench.timing import python_loop

TREADLE = "Treadle"
UNFROZEN = "Treadle, not frozen"
CHANNELS_LAST = "channels last"

_LORA_RANK = 8
_TRAINED_UNDER_LORA = "*.lora_*", "pre_classifier", "classifier"


class Lora(nn.Module):
    """Both factors are random, as they are after the first update, so both have a gradient."""

    def __init__(self, base: nn.Linear) -> None:
        super().__init__()
        self.base = base
        self.lora_a = nn.Linear(base.in_features, _LORA_RANK, bias=False)
        self.lora_b = nn.Linear(_LORA_RANK, base.out_features, bias=False)
        nn.init.normal_(self.lora_b.weight, std=0.02)

    def forward(self, input: Tensor) -> Tensor:
        output: Tensor = self.base(input) + self.lora_b(self.lora_a(input)) * 2
        return output


class Step:
    """Forward, cross-entropy and backward, with no optimizer."""

    def __init__(self, problem: Problem, who: str, layout: str = "") -> None:
        name, _, self._variant = problem.name.partition(":")[2].partition("+")
        workload = zoo.load(dataclasses.replace(problem, name=name))
        self._model, self._inputs = workload.copy(channels_last=layout == CHANNELS_LAST)
        self._has_dropout = not workload.takes_images
        self._labels = torch.arange(problem.sizes["mb"]) % 2
        self._who = who
        if workload.takes_images:
            _turn_dropout_off(self._model)  # It is one row an image, and not worth a second graph.
        if self._variant == "lora":
            _add_lora(self._model)
        self._forward: Callable[..., Any] = self._model.train()

    def compile(self) -> None:
        """It takes the first step, unless it is eager."""
        if self._who == PYTORCH:
            return
        if self._who == INDUCTOR:
            self._forward = torch.compile(self._model, fullgraph=True, dynamic=False)
        elif self._who == TREADLE and self._variant == "lora":
            treadle.optimize(self._model, compile=True, freeze=True, exclude=_TRAINED_UNDER_LORA)
        else:
            treadle.optimize(self._model, compile=True)
        before = _native.call_counts()
        self()
        if self._who != INDUCTOR and _native.call_counts() == before:
            raise BenchError("treadle.optimize left the whole step to PyTorch")

    def __call__(self) -> Tensor:
        self._model.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=self._variant == "bf16"):
            logits: Tensor = self._forward(**self._inputs).logits
            loss = nn.functional.cross_entropy(logits, self._labels)
        loss.backward()
        return logits

    def answers(self) -> list[Array]:
        """With dropout off: the logits, each weight's gradient, and those of all vectors as one.

        Some vectors' gradients are zero but for rounding, as a key's bias has no effect.
        """
        with self._without_dropout():
            logits = self().detach().float()
        gradients = [each.grad for each in self._model.parameters() if each.grad is not None]
        vectors = torch.cat([each for each in gradients if each.ndim == 1])
        return [each.numpy() for each in (logits, vectors, *(g for g in gradients if g.ndim > 1))]

    @contextlib.contextmanager
    def _without_dropout(self) -> Iterator[None]:
        self._model.train(not self._has_dropout)
        try:
            yield
        finally:
            self._model.train()


def _turn_dropout_off(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0


def _add_lora(model: Any) -> None:
    torch.manual_seed(0)
    model.distilbert.requires_grad_(False)
    for layer in model.distilbert.transformer.layer:
        attention = layer.attention
        attention.q_lin, attention.v_lin = Lora(attention.q_lin), Lora(attention.v_lin)


def contenders(problem: Problem, who: str, threads: int) -> list[Contender]:
    """Each layout of images is a way. Inductor would convert any other to channels last."""
    torch.set_num_threads(threads)
    if who == TREADLE:
        # Dynamo keeps only a few graphs for each function, and earlier problems would use them up.
        torch.compiler.reset()
    layouts = [""]
    if "ih" in problem.sizes:
        layouts = [CHANNELS_LAST] if who == INDUCTOR else ["", CHANNELS_LAST]
    ways = []
    for layout in layouts:
        step = Step(problem, who, layout)
        with contextlib.nullcontext() if who == TREADLE else refusing():
            step.compile()
        ways.append(Contender(python_loop(step), step.answers, layout, reruns=True))
    return ways


def expected(problem: Problem) -> list[Array]:
    """Eager PyTorch's, without autocast."""
    in_f32 = dataclasses.replace(problem, name=problem.name.removesuffix("+bf16"))
    return Step(in_f32, PYTORCH).answers()
