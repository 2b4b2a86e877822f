"""Gets a model's files from the hub."""

from collections.abc import Sequence
from pathlib import Path

import huggingface_hub
import transformers

from treadle._bench.errors import BenchError

_TIMEOUT_SECONDS = 5

WEIGHT_FILES = ("config.json", "model.safetensors")


class UnavailableError(BenchError):
    """A model cannot be shown. The message is one line, for the user."""


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def quiet_transformers() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def download(name: str, files: Sequence[str]) -> Path:
    """The folder that holds those files of the model.

    The cache is asked first and the hub once, since loading by name retries for minutes offline.
    """
    try:
        cached = [huggingface_hub.try_to_load_from_cache(name, file) for file in files]
        if all(isinstance(path, str) for path in cached):
            return Path(str(cached[0])).parent
        url = huggingface_hub.hf_hub_url(name, files[0])
        huggingface_hub.get_hf_file_metadata(url, timeout=_TIMEOUT_SECONDS)
        paths = [huggingface_hub.hf_hub_download(name, file) for file in files]
    except Exception as error:  # Each version of the client has network errors of its own.
        raise UnavailableError(f"Cannot get {name} from the hub: {first_line(error)}") from error
    return Path(paths[0]).parent
