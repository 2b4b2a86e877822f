"""The files of a cache. Each is written once, whole, and is named after its contents."""

import contextlib
import hashlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

# Each change to a model or its source leaves files behind. A model has at most this many graphs.
_MAX_FILES_FOR_KEY = 64


def read(folder: Path, key: str) -> Iterator[bytes]:
    """The newest first. Whatever is damaged, or cannot be read, is left out."""
    for path in _paths(folder, key):
        try:
            data = path.read_bytes()
        except OSError:
            continue
        if path.name == _name(key, data):
            yield data
        else:
            _remove(path)


def write(folder: Path, key: str, data: bytes) -> None:
    """Raises OSError, and then leaves nothing behind."""
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f"{key}-{uuid.uuid4().hex}.part"
    try:
        draft.write_bytes(data)
        draft.replace(folder / _name(key, data))
    finally:
        _remove(draft)
    for path in _paths(folder, key)[_MAX_FILES_FOR_KEY:]:
        _remove(path)


def _name(key: str, data: bytes) -> str:
    return f"{key}-{hashlib.sha256(data).hexdigest()[:32]}.graph"


def _paths(folder: Path, key: str) -> list[Path]:
    times = {}
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(OSError):  # Another process may have removed it.
                if entry.name.startswith(key) and entry.name.endswith(".graph") and entry.is_file():
                    times[Path(entry.path)] = entry.stat().st_mtime_ns
    return sorted(times, key=times.__getitem__, reverse=True)


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
