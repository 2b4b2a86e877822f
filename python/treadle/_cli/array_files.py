"""A model's inputs and outputs, as .npy and .npz files."""

import contextlib
import os
import secrets
import urllib.parse
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from treadle._bench.errors import BenchError
from treadle._model import Array, Model, by_name

_STARTS = (b"\x93NUMPY", b"PK")


def read_inputs(model: Model, words: Sequence[str]) -> dict[str, Array]:
    """Those that the words give, which need not be all."""
    positional, named = [], {}
    for word in words:
        for name, array in _arrays_of(word, [info.name for info in model.inputs]):
            if name is None:
                positional.append(array)
            elif name in named:
                raise BenchError(f"input {name!r} is given twice")
            else:
                named[name] = array
    for place, info in enumerate(model.inputs):
        if info.dtype.name != "bfloat16":  # Such a file cannot hold that type.
            continue
        if place < len(positional):
            positional[place] = positional[place].astype(info.dtype)
        elif info.name in named:
            named[info.name] = named[info.name].astype(info.dtype)
    try:
        return by_name(model, positional, named)
    except TypeError as error:
        raise BenchError(str(error)) from error


def _arrays_of(word: str, names: Sequence[str]) -> list[tuple[str | None, Array]]:
    if "=" not in word or os.access(word, os.F_OK):
        return _read(word)
    # A name may hold "=" too.
    fitting = (name for name in names if word.startswith(f"{name}="))
    name = max(fitting, key=len, default=word.partition("=")[0])
    path = word[len(name) + 1 :]
    arrays = _read(path)
    if len(arrays) != 1:
        raise BenchError(f"{path} holds {len(arrays)} arrays, expected one for input {name!r}")
    return [(name, arrays[0][1])]


def _read(path: str) -> list[tuple[str | None, Array]]:
    with Path(path).open("rb") as stream:
        if not stream.peek().startswith(_STARTS):
            raise BenchError(f"{path} is no .npy or .npz file")
        try:
            content = np.load(stream, allow_pickle=False)
            if isinstance(content, np.ndarray):
                return [(None, content)]
            return [(name, np.asarray(array)) for name, array in content.items()]
        except Exception as error:  # Each of NumPy, zipfile and zlib has errors of its own.
            raise BenchError(f"cannot read {path}: {error}") from error


def check_target(path: Path, model: Model) -> None:
    if path.suffix not in (".npy", ".npz"):
        raise BenchError(f"--output is {path}, expected a name that ends in .npz or .npy")
    if path.suffix == ".npy" and len(model.outputs) != 1:
        raise BenchError(f"the model has {len(model.outputs)} outputs, so they need a .npz file")


def save_outputs(path: Path, outputs: Mapping[str, Array]) -> None:
    with _replacing(path) as stream:
        if path.suffix == ".npy":
            np.save(stream, _storable(*outputs.values()))
            return
        # `np.savez` would take some names for its own keywords.
        with zipfile.ZipFile(stream, "w") as archive:
            for name, array in outputs.items():
                with archive.open(f"{_member_name(name)}.npy", "w", force_zip64=True) as member:
                    np.save(member, _storable(array))


def _storable(array: Array) -> Array:
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def _member_name(name: str) -> str:
    """Whoever unpacks the archive must not be led out of their folder."""
    is_plain = name.isprintable() and ".." not in name and "\\" not in name
    return name if is_plain else urllib.parse.quote(name, safe="")


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """The file gets its name only once it is whole."""
    partial = path.with_name(f".treadle-{secrets.token_hex(8)}")
    try:
        try:
            with partial.open("xb") as stream:
                yield stream
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise BenchError(f"cannot write {path}: {error.strerror or error}") from error
