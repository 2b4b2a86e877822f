"""A training step of ResNet-18, on ordinary NCHW images."""

import torch

from bench.models import zoo
from treadle._bench import torch_calls
from treadle._bench.contenders import Array, Contender, Entry
from treadle._bench.problem import Problem
from treadle._bench.timing import python_loop


class TrainingStep:
    """Forward, cross-entropy, backward and SGD."""

    def __init__(self, model: torch.nn.Module, images: torch.Tensor) -> None:
        self._model, self._images = model.train(), images
        self._labels = torch.arange(len(images))
        # A rate of zero costs as much as any other, and gives every step the same answers.
        self._optimizer = torch.optim.SGD(model.parameters(), lr=0)

    def __call__(self) -> None:
        self._optimizer.zero_grad()
        self._logits = self._model(self._images).logits
        torch.nn.functional.cross_entropy(self._logits, self._labels).backward()
        self._optimizer.step()

    def answers(self) -> list[Array]:
        """The logits, and the norm of each weight's gradient.

        Single elements cannot be compared: rounding flips a few ReLUs, which moves them too far.
        """
        weights = [each for each in self._model.parameters() if each.ndim > 1]
        norms = [torch.linalg.vector_norm(each.grad, dtype=torch.float64) for each in weights]
        return [each.detach().numpy() for each in (self._logits, *norms)]


def training(problem: Problem, *, optimized: bool) -> Entry:
    def enter(threads: int) -> list[Contender]:
        torch.set_num_threads(threads)
        made = zoo.load(problem)
        if optimized:
            torch_calls.optimize(made.model, freeze=False)
        step = TrainingStep(made.model, made.inputs["pixel_values"])
        return [Contender(python_loop(step), step.answers)]

    return enter


def training_in_f64(problem: Problem) -> list[Array]:
    made = zoo.load(problem)
    step = TrainingStep(made.model.double(), made.inputs["pixel_values"].double())
    step()
    return step.answers()
