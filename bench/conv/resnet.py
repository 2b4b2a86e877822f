"""ResNet-18 with seeded weights, on ordinary NCHW images."""

import torch
from torch.utils.flop_counter import FlopCounterMode
from transformers import ResNetConfig, ResNetForImageClassification

from bench import torch_calls
from bench.arrays import Array
from bench.contest import Contender, Entry
from bench.timing import python_loop
from bench.torch_calls import Call

_CLASSES = 1000


def call(batch: int, size: int) -> Call:
    torch.manual_seed(0)
    config = ResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=_CLASSES
    )
    model = ResNetForImageClassification(config).eval()
    model.register_forward_hook(lambda _module, _arguments, output: output.logits)
    return Call(model, (torch.randn(batch, 3, size, size),))


def forward_flops(model: torch.nn.Module, images: torch.Tensor) -> float:
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        model(images[:1])
    return len(images) * float(counter.get_total_flops())


class TrainingStep:
    """Forward, cross-entropy, backward and SGD."""

    def __init__(self, model: torch.nn.Module, images: torch.Tensor) -> None:
        self._model, self._images = model.train(), images
        self._labels = torch.arange(len(images)) % _CLASSES
        # A rate of zero costs as much as any other, and gives every step the same answers.
        self._optimizer = torch.optim.SGD(model.parameters(), lr=0)

    def __call__(self) -> None:
        self._optimizer.zero_grad()
        self._logits = self._model(self._images)
        torch.nn.functional.cross_entropy(self._logits, self._labels).backward()
        self._optimizer.step()

    def answers(self) -> list[Array]:
        """The logits, and the norm of each weight's gradient.

        Single elements cannot be compared: rounding flips a few ReLUs, which moves them too far.
        """
        weights = [each for each in self._model.parameters() if each.ndim > 1]
        norms = [torch.linalg.vector_norm(each.grad, dtype=torch.float64) for each in weights]
        return [each.detach().numpy() for each in (self._logits, *norms)]


def training(batch: int, size: int, *, optimized: bool) -> Entry:
    def enter(threads: int) -> list[Contender]:
        torch.set_num_threads(threads)
        made = call(batch, size)
        if optimized:
            torch_calls.optimize(made.module, freeze=False)
        step = TrainingStep(made.module, *made.arguments)
        return [Contender(python_loop(step), step.answers)]

    return enter


def training_in_f64(batch: int, size: int) -> list[Array]:
    made = call(batch, size)
    step = TrainingStep(made.module.double(), made.arguments[0].double())
    step()
    return step.answers()
