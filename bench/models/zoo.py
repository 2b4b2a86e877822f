"""Builds the model and the inputs that a problem names."""

import copy
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

from bench.contest import Case
from bench.models import samples
from treadle._bench.contenders import Array, Contender
from treadle._bench.errors import BenchError
from treadle._bench.problem import Problem
from treadle._demo import downloads, minilm, resnet, showcase, tts_angular
from treadle._demo.showcase import Inputs

TOLERANCE = 1e-4
"""Of the largest magnitude in eager PyTorch's answer."""

_WORDS = 1000, 30000
_MEL_BANDS = 80


@dataclass(frozen=True)
class Workload:
    name: str
    model: torch.nn.Module
    """In eval mode, and never changed: each library takes a copy."""
    inputs: Inputs
    calibration: Sequence[Inputs] = ()
    """Other inputs of the same shapes."""

    def copy(self, *, channels_last: bool = False) -> tuple[torch.nn.Module, Inputs]:
        """A copy's weights are aligned, which those mapped from a file are not."""
        model = copy.deepcopy(self.model)
        if not channels_last:
            return model, self.inputs
        images = self.inputs["pixel_values"].contiguous(memory_format=torch.channels_last)
        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        return model, {"pixel_values": images}

    @property
    def takes_images(self) -> bool:
        return "pixel_values" in self.inputs

    @property
    def has_attention(self) -> bool:
        return any("Attention" in type(module).__name__ for module in self.model.modules())

    @functools.cached_property
    def expected(self) -> list[Array]:
        return answers(self.model, self.inputs)

    @property
    def arrays(self) -> dict[str, Array]:
        return {name: tensor.numpy() for name, tensor in self.inputs.items()}

    def case(self, ours: "Library", rivals: Mapping[str, "Library"]) -> Case:
        return Case(
            ours=functools.partial(ours, self),
            rivals={name: functools.partial(rival, self) for name, rival in rivals.items()},
            expected=self.expected,
            flops=self.flops,
            weight_bytes=self.weight_bytes,
            against_fastest=len(rivals) > 1,
            f32_tolerance=TOLERANCE,
        )

    @property
    def weight_bytes(self) -> int:
        """Without the embedding tables, of which a call reads little."""
        layers = (each for each in self.model.modules() if not isinstance(each, torch.nn.Embedding))
        return sum(each.nbytes for layer in layers for each in layer.parameters(recurse=False))

    @functools.cached_property
    def flops(self) -> float:
        formulas = {
            torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention_flops,
            torch.ops.aten.mkldnn_rnn_layer: _recurrent_flops,
        }
        with torch.no_grad(), FlopCounterMode(display=False, custom_mapping=formulas) as counter:
            self.model(**self.inputs)
        return float(counter.get_total_flops())


Library = Callable[[Workload, int], Sequence[Contender]]
"""Sets a workload up for a thread count, in each way that may be the fastest."""


@torch.inference_mode()
def answers(model: Any, inputs: Inputs) -> list[Array]:
    return [each.numpy() for each in showcase.answers(model, inputs)]


def load(problem: Problem, *, with_real_inputs: bool = False) -> Workload:
    downloads.quiet_transformers()
    model = _model(problem.name).eval()
    first, *others = _real_inputs(problem) if with_real_inputs else [inputs(problem)]
    return Workload(f"{problem.name}-{problem.shape}", model, first, others)


def _real_inputs(problem: Problem) -> list[Inputs]:
    """Two or more, in the shapes of `inputs`."""
    [(name, seeded), *others] = inputs(problem).items()
    if name == "pixel_values":
        pool = samples.photographs(seeded.shape[-1], for_vit=problem.name == "vit")
    elif name == "input_features":
        pool = samples.speech()
    elif name == "input_ids":
        pool = torch.cat([samples.tokens(text, seeded.shape[1]) for text in samples.texts()])
    else:
        return [{name: seeded}, {name: torch.randn_like(seeded)}]
    batches = [pool[torch.arange(at, at + len(seeded)) % len(pool)] for at in range(len(pool))]
    if name == "input_ids" and "t" not in problem.sizes:
        batches[0] = seeded  # These are real sentences already.
    return [{name: batch, **dict(others)} for batch in batches]


def inputs(problem: Problem) -> Inputs:
    torch.manual_seed(0)
    sizes, batch = problem.sizes, problem.sizes["mb"]
    if "ih" in sizes:
        return {"pixel_values": torch.randn(batch, 3, sizes["ih"], sizes["ih"])}
    if "t" not in sizes:
        return minilm.load().inputs[minilm.BATCH]
    if problem.name == "tts_angular":
        return {"frames": tts_angular.seeded_frames(batch, sizes["t"])}
    if problem.name == "whisper":
        return {"input_features": torch.randn(batch, _MEL_BANDS, sizes["t"])}
    tokens = torch.randint(*_WORDS, (batch, sizes["t"]))
    return {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}


def _model(name: str) -> torch.nn.Module:
    bare, classifier = transformers.AutoModel, transformers.AutoModelForImageClassification
    resnet18 = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
    model: torch.nn.Module = {
        "minilm": lambda: minilm.load().model,
        "bert": lambda: _pretrained(bare, "google-bert/bert-base-uncased"),
        "distilbert": _seeded_distilbert,
        "vit": lambda: _pretrained(classifier, "google/vit-base-patch16-224"),
        "resnet50": lambda: _pretrained(classifier, "microsoft/resnet-50"),
        "resnet18": lambda: resnet.seeded_classifier(transformers.ResNetConfig(**resnet18)),
        "mobilenet_v2": lambda: resnet.seeded_classifier(transformers.MobileNetV2Config()),
        "whisper": lambda: _pretrained(bare, "openai/whisper-tiny").encoder,
        "tts_angular": tts_angular.seeded_model,
    }[name]()
    return model


def _seeded_distilbert() -> Any:
    torch.manual_seed(0)
    return transformers.DistilBertForSequenceClassification(transformers.DistilBertConfig())


def _pretrained(kind: Any, name: str) -> Any:
    try:
        return kind.from_pretrained(downloads.download(name, downloads.WEIGHT_FILES))
    except downloads.UnavailableError as error:
        raise BenchError(str(error)) from error


def _attention_flops(query: torch.Size, key: torch.Size, *_: object, **__: object) -> int:
    return 4 * math.prod(query) * key[-2]


def _recurrent_flops(
    input: torch.Size, input_weight: torch.Size, hidden_weight: torch.Size, *_: object, **__: object
) -> int:
    return 2 * math.prod(input[:-1]) * (math.prod(input_weight) + math.prod(hidden_weight))
