"""Any model of transformers, by its name on the hub or its folder, on inputs that fit it."""

import inspect
import re
from pathlib import Path
from typing import Any

import torch
import transformers

from treadle._demo.downloads import UnavailableError, download, first_line
from treadle._demo.showcase import Inputs, Showcase, answers

_TOKENS = 32
_DECODER_TOKENS = 8
_IMAGE_SIZE = 224
_AUDIO_SAMPLES = 32_000


def load(name: str) -> Showcase:
    if not Path(name).is_dir():
        download(name, ["config.json"])
    try:
        model = _pretrained(name)
        inputs = _seeded_inputs(model)
        with torch.inference_mode():
            answers(model, inputs)
    except ImportError as error:
        raise UnavailableError(f"Cannot load {name}: {_what_to_install(error)}") from error
    except Exception as error:  # Each architecture and file format has errors of its own.
        raise UnavailableError(f"Cannot load {name}: {first_line(error)}") from error
    main_input = next(iter(inputs))
    label = f"{main_input}, {' x '.join(map(str, inputs[main_input].shape))}"
    return Showcase(f"{name}, {type(model).__name__}, on seeded input", model, {label: inputs})


def _pretrained(name: str) -> Any:
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    [architecture, *_] = config.architectures or ["AutoModel"]
    kind = getattr(transformers, architecture, transformers.AutoModel)
    model = kind.from_pretrained(name, dtype=torch.float32, trust_remote_code=False)
    model.config.get_text_config(decoder=True).use_cache = model.config.use_cache = False
    return model.eval()


def _what_to_install(error: ImportError) -> str:
    if command := re.search(r"pip install [\w-]+", str(error)):
        return f"it needs a package that is missing; run `{command[0]}`"
    return first_line(error)


def _seeded_inputs(model: Any) -> Inputs:
    """The main input comes first."""
    torch.manual_seed(0)
    config, accepted = model.config, inspect.signature(model.forward).parameters
    inputs = {model.main_input_name: _main_input(model.main_input_name, config)}
    if "input_ids" in inputs and "attention_mask" in accepted:
        inputs["attention_mask"] = torch.ones_like(inputs["input_ids"])
    if hasattr(config, "vision_config") and hasattr(config, "text_config"):
        inputs["pixel_values"] = _picture(config)
        inputs.setdefault("input_ids", _tokens(config, _TOKENS))
    if config.is_encoder_decoder and "decoder_input_ids" in accepted:
        inputs["decoder_input_ids"] = _tokens(getattr(config, "decoder", config), _DECODER_TOKENS)
        if "Classification" in type(model).__name__:
            del inputs["decoder_input_ids"]  # A classifier derives them from its input.
    return inputs


def _main_input(name: str, config: Any) -> torch.Tensor:
    match name:
        case "input_ids":
            return _tokens(config, _TOKENS)
        case "pixel_values":
            return _picture(config)
        case "input_features":
            return _spectrogram(config)
        case "input_values" if hasattr(config, "num_mel_bins"):
            return torch.randn(1, config.max_length, config.num_mel_bins)
        case "input_values":
            return torch.randn(1, _AUDIO_SAMPLES)
    raise ValueError(f"the demo cannot make its input, {name}")


def _tokens(config: Any, count: int) -> torch.Tensor:
    text = config.get_text_config()
    if (limit := getattr(text, "max_position_embeddings", 0)) > 0:
        count = min(count, limit // 2)  # Some models reserve their first positions.
    tokens = torch.randint(text.vocab_size // 2, text.vocab_size, (1, count))
    end = getattr(text, "eos_token_id", None)
    if isinstance(end, int) and end < text.vocab_size:
        tokens[:, -1] = end  # Some classifiers read their answer there.
    return tokens


def _picture(config: Any) -> torch.Tensor:
    vision = getattr(config, "vision_config", getattr(config, "encoder", config))
    size = getattr(vision, "image_size", _IMAGE_SIZE)
    sides = (size, size) if isinstance(size, int) else size
    return torch.randn(1, getattr(vision, "num_channels", 3), *sides)


def _spectrogram(config: Any) -> torch.Tensor:
    """As long as Whisper's encoder takes: its second convolution halves the frames."""
    return torch.randn(1, config.num_mel_bins, 2 * config.max_source_positions)
