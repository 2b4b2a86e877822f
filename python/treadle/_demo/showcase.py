"""What the demo needs to know of a model, and how it gets one from the hub."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
import torch

_TIMEOUT_SECONDS = 5

Task = Callable[[torch.nn.Module], torch.Tensor]
"""Runs a model on an input that is ready, and returns the answer to compare."""


@dataclass(frozen=True)
class Showcase:
    title: str
    model: torch.nn.Module
    tasks: Mapping[str, Task]
    remark: Callable[[torch.nn.Module], str] | None = None
    """Says in words what the model makes of its input."""


def download(name: str, files: list[str]) -> Path | None:
    """The folder that holds the model's files, or None if neither the cache nor the hub has them.

    The cache is asked first and the hub once, since loading by name retries for minutes offline.
    """
    cached = [huggingface_hub.try_to_load_from_cache(name, file) for file in files]
    if all(isinstance(path, str) for path in cached):
        return Path(str(cached[0])).parent
    try:
        url = huggingface_hub.hf_hub_url(name, files[0])
        huggingface_hub.get_hf_file_metadata(url, timeout=_TIMEOUT_SECONDS)
        paths = [huggingface_hub.hf_hub_download(name, file) for file in files]
    except Exception as error:  # Each version of the client has network errors of its own.
        reason = str(error).partition("\n")[0] or type(error).__name__
        print(f"The model hub cannot be reached for {name} ({reason}).")
        return None
    return Path(paths[0]).parent
