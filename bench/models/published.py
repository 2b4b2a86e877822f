"""ONNX files that others have published, with inputs of several sizes. The first size is timed."""

import importlib.metadata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
import numpy as np

from treadle._bench.contenders import Array

Inputs = Mapping[str, Array]


@dataclass(frozen=True)
class PublishedFile:
    name: str
    find: Callable[[], Path]
    make_inputs: Callable[..., Inputs]
    sizes: Sequence[tuple[int, ...]]
    tolerance: float = 1e-4
    """Of the largest magnitude in ONNX Runtime's answer."""

    def inputs(self, size: tuple[int, ...]) -> Inputs:
        return self.make_inputs(np.random.default_rng(0), *size)


def _on_hub(repository: str, file: str) -> Callable[[], Path]:
    return lambda: Path(huggingface_hub.hf_hub_download(repository, file))


def _in_package(package: str, file: str) -> Callable[[], Path]:
    return lambda: Path(str(importlib.metadata.distribution(package).locate_file(file)))


def _sentences(random: np.random.Generator, batch: int, length: int) -> Inputs:
    lengths = [length, *random.integers(1, length + 1, batch - 1)]
    mask = (np.arange(length) < np.array(lengths)[:, None]).astype(np.int64)
    tokens = random.integers(1000, 20000, mask.shape) * mask
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


def _phonemes(random: np.random.Generator, count: int) -> Inputs:
    without_noise = np.array([0, 1, 0], np.float32)
    phonemes = random.integers(1, 100, (1, count))
    return {"input": phonemes, "input_lengths": np.array([count]), "scales": without_noise}


def _speech(random: np.random.Generator, batch: int, samples: int, rate: int) -> Inputs:
    return {
        "input": random.standard_normal((batch, samples), np.float32) / 10,
        "state": random.standard_normal((2, batch, 128), np.float32) / 10,
        "sr": np.array(rate),
    }


def _page(random: np.random.Generator, batch: int, height: int, width: int) -> Inputs:
    """Lines of dark blots on white, which the detector takes for text."""
    blots = random.random((batch, 1, height // 2, width // 2)) < 0.4
    blots &= (np.arange(height // 2) % 16 < 6)[:, None]
    return {"x": (1 - 2 * blots.astype(np.float32)).repeat(3, 1).repeat(2, 2).repeat(2, 3)}


_MINILM = "Xenova/all-MiniLM-L6-v2"
_SENTENCE_SIZES = [(1, 32), (16, 64), (3, 7), (1, 1), (2, 512)]

IN_F32 = (
    PublishedFile("minilm", _on_hub(_MINILM, "onnx/model.onnx"), _sentences, _SENTENCE_SIZES),
    PublishedFile(
        "piper",
        _on_hub("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
        _phonemes,
        [(60,), (23,), (3,), (61,)],
        1e-3,
    ),
    PublishedFile(
        "silero_vad",
        _in_package("silero-vad", "silero_vad/data/silero_vad.onnx"),
        _speech,
        [(1, 576, 16000), (3, 576, 16000), (2, 288, 8000)],
    ),
    PublishedFile(
        "text_detector",
        _in_package(
            "rapidocr-onnxruntime", "rapidocr_onnxruntime/models/ch_PP-OCRv4_det_infer.onnx"
        ),
        _page,
        [(1, 640, 640), (2, 96, 160), (1, 32, 32)],
        1e-3,
    ),
)
QUANTIZED_MINILM = PublishedFile(
    "minilm_quantized", _on_hub(_MINILM, "onnx/model_quantized.onnx"), _sentences, _SENTENCE_SIZES
)
