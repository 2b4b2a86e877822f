"""What one file of a cache holds: all that Dynamo made of one call.

PyTorch's `aot_compile` leaves out the guards on functions, classes and globals, and so would serve
a model whose source has changed. Here each guard is stored with its answer. If a later process
gives the same answers, Dynamo builds the same checks again, on that process's objects.
"""

import functools
import importlib
import io
import marshal
import pickle
import sys
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import nn

from treadle import _native
from treadle._compile.cache import internals
from treadle._compile.cache.fingerprints import digest
from treadle._compile.cache.internals import Assumptions
from treadle._compile.errors import UnsupportedError, require
from treadle._compile.options import Options
from treadle._runtime import isa


class Entry(NamedTuple):
    name: str  # The global by which the code calls the graph.
    graph: bytes
    inputs: list[str]  # Dynamo's expressions, if the graph fetches the model's tensors itself.
    fetched: list[int]
    assumed: Assumptions
    answers: list[object]
    names: set[str]  # What the traced functions mention.
    namespaces: dict[str, str]
    scope: dict[str, Any]
    code: CodeType

    def pickled(self) -> bytes:
        try:
            _Pickler(file := io.BytesIO()).dump(self)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise UnsupportedError(error) from None
        return file.getvalue()


def key_of(given: dict[str, Any], options: Options) -> str | None:
    """Only files with this key can serve the call that has these locals. None if none can."""
    if (state := internals.global_state()) is None:
        return None
    model: nn.Module = given["self"]
    tensors = [(name, each.numel()) for name, each in model.named_parameters()]
    versions = sys.version, torch.__version__, torch.version.git_version, _own_version()
    call = type(model).__qualname__, len(given["args"]), sorted(given["kwargs"])
    return digest((versions, isa(), vars(options), state, tensors, call))


@functools.cache
def _own_version() -> str:
    """Two checkouts may have the same number."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return digest((_native.version(), [path.read_bytes() for path in sources]))


class GlobalsOf:
    """Is unpickled as the dictionary of the module with that name."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __reduce__(self) -> tuple[Any, ...]:
        return _globals_of, (self._name,)


def _globals_of(name: str) -> dict[str, Any]:
    return vars(importlib.import_module(name))


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            is_listed = sys.modules.get(value.__name__) is value
            require(is_listed, f"the module {value.__name__} cannot be imported")
            return importlib.import_module, (value.__name__,)
        if isinstance(value, CodeType):  # Dynamo's has constants that `marshal` does not take.
            return _code, (marshal.dumps(value.replace(co_consts=())), value.co_consts)
        require(not isinstance(value, torch.Tensor | nn.Module), "a guard holds a part of it")
        return NotImplemented


def _code(data: bytes, constants: tuple[Any, ...]) -> CodeType:
    code: CodeType = marshal.loads(data)
    return code.replace(co_consts=constants)
