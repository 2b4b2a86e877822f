"""Real text, photographs and speech, on which quantised models are calibrated and judged.

The photographs come with scikit-learn and Matplotlib. The speech is LibriVox's, from Debian's
`pocketsphinx-testdata`.
"""

import itertools
import wave
from pathlib import Path

import numpy as np
import torch
import transformers

from treadle._bench.contenders import Array
from treadle._bench.errors import BenchError
from treadle._demo import minilm, resnet

_SPEECH = Path("/usr/share/pocketsphinx/test/data/librivox")
_SAMPLE_RATE = 16_000
_LICENSE = Path(__file__).parents[2] / "LICENSE"


def texts() -> list[str]:
    """Everyday sentences, and then parts of a legal text."""
    words = _LICENSE.read_text(encoding="utf-8").split()
    parts = (words[start : start + 150] for start in range(0, 1200, 150))
    return [" ".join(minilm.SENTENCES), *map(" ".join, parts)]


def tokens(text: str, count: int) -> torch.Tensor:
    """In the vocabulary that BERT and MiniLM share."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(minilm.folder())
    ids: torch.Tensor = tokenizer(
        text, truncation=True, max_length=count, return_tensors="pt"
    ).input_ids
    return ids


def long_text_tokens(model_name: str) -> list[int]:
    """Over 2,048 of a legal text, in that model's vocabulary."""
    words = " ".join(_LICENSE.read_text(encoding="utf-8").split())
    return list(transformers.AutoTokenizer.from_pretrained(model_name)(2 * words).input_ids)


def photographs(side: int, *, for_vit: bool = False) -> torch.Tensor:
    """Three photographs, and then two crops of each, normalised as the models were trained."""
    import matplotlib.cbook
    import matplotlib.image
    from sklearn.datasets import load_sample_images

    portrait = matplotlib.image.imread(matplotlib.cbook.get_sample_data("grace_hopper.jpg"))
    wholes = [
        torch.tensor(each).movedim(-1, 0)[None] / 255
        for each in (portrait, *load_sample_images().images)
    ]
    crops = [
        crop for whole in wholes for crop in (whole[..., :320, :320], whole[..., -320:, -320:])
    ]
    pictures = torch.cat(
        [
            torch.nn.functional.interpolate(each, (side, side), mode="bilinear", antialias=True)
            for each in itertools.chain(wholes, crops)
        ]
    )
    return 2 * pictures - 1 if for_vit else resnet.normalized(pictures)


def speech() -> torch.Tensor:
    """Whisper's features of a few sentences."""
    clips = [_samples(path) for path in sorted(_SPEECH.glob("*.wav"))]
    if not clips:
        raise BenchError(f"there is no speech in {_SPEECH}; install pocketsphinx-testdata")
    extractor = transformers.WhisperFeatureExtractor()
    features: torch.Tensor = extractor(
        clips, sampling_rate=_SAMPLE_RATE, return_tensors="pt"
    ).input_features
    return features


def _samples(path: Path) -> Array:
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), np.int16) / np.float32(2**15)
