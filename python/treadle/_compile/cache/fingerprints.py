"""Describes objects so that another process can tell whether its own would trace the same way.

Dynamo tells classes and functions apart by their addresses, and trusts most not to change. Between
processes anything may change, so these descriptions reach down to the code.
"""

import contextlib
import enum
import hashlib
import pickle
import sys
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

import torch
from torch import Tensor, nn

from treadle._compile.cache import internals
from treadle._compile.errors import UnsupportedError, require

_BY_TEXT = (
    *(type(None), type(...), type(NotImplemented), bool, int, float, complex, str, bytes, range),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)
_SEQUENCES = (tuple, list, torch.Size)
# Dynamo wraps these when it first runs.
_WRAPPED_BY_DYNAMO = {(nn.Module, "__init__"), (nn.Module, "__setstate__")}
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def digest(description: object) -> str:
    """Of nested tuples and lists of numbers, strings and bytes."""
    return hashlib.sha256(repr(description).encode()).hexdigest()[:32]


def is_constant(value: object) -> bool:
    if type(value) in (tuple, frozenset, torch.Size):
        return all(map(is_constant, value))  # type: ignore[call-overload]
    if type(value) is slice:
        return is_constant((value.start, value.stop, value.step))
    return type(value) in _BY_TEXT or isinstance(value, enum.Enum)


class Fingerprints:
    """For a while in which no class or function changes."""

    def __init__(self, names: Collection[str]) -> None:
        """`names` are the globals and attributes that the traced functions mention."""
        self._names = names
        self.modules: dict[str, ModuleType] = {}  # Those that it has met.
        self._known: dict[int, tuple[object, str]] = {}

    def of(self, value: Any) -> object:
        """Raises UnsupportedError for an object that has no description."""
        kind = type(value)
        if kind in _BY_TEXT:
            return repr(value)
        if kind in _SEQUENCES:
            return kind.__name__, *map(self.of, value)
        if kind in (set, frozenset):
            return kind.__name__, *sorted(repr(self.of(each)) for each in value)
        if isinstance(value, enum.Enum):
            return self.of(kind), value.name, self.of(value.value)
        if isinstance(value, ModuleType):
            name = value.__name__
            require(sys.modules.get(name) is value, f"the module {name} cannot be imported")
            self.modules[name] = value
            return "module", name
        if kind is MethodType:
            return self.of(value.__func__), self.of(type(value.__self__))
        if kind is FunctionType:
            # Its result is in the graph, and nothing tells what that depended on.
            is_folded = getattr(value, "_dynamo_marked_constant", False)
            require(not is_folded, f"the result of {value.__name__} is assumed to be constant")
        if kind in (FunctionType, CodeType) or isinstance(value, type):
            return self._of_definition(value)
        return self._of_instance(value)

    def of_attributes(self, value: object) -> object:
        """Which mentioned ones it has. Dynamo has no guard on one that raised AttributeError."""
        try:
            own = object.__getattribute__(value, "__dict__")
        except AttributeError:
            return None
        inner = ("_parameters", "_buffers", "_modules") if isinstance(value, nn.Module) else ()
        tables = own, *(own.get(name, ()) for name in inner)
        return sorted(name for table in tables for name in table if name in self._names)

    def of_namespace(self, module: ModuleType) -> str:
        """Its source and version, and those of its functions that are mentioned."""
        source = b""
        if (file := vars(module).get("__file__") or "").endswith(".py"):
            with contextlib.suppress(OSError):  # Such as in an archive.
                source = hashlib.sha256(Path(file).read_bytes()).digest()
        package = sys.modules.get(module.__name__.partition(".")[0], module)
        functions = self._of_functions(
            each for each in vars(module).items() if each[0] in self._names
        )
        return digest((source, str(vars(package).get("__version__")), functions))

    def _of_instance(self, value: Any) -> object:
        kind = type(value)
        if (name := internals.operator_name(value)) is not None:
            return name
        if kind is BuiltinFunctionType:
            owner = value.__self__
            is_bound = owner is not None and not isinstance(owner, ModuleType)
            return value.__module__, value.__qualname__, is_bound and self.of(type(owner))
        require(not isinstance(value, Tensor), "a tensor's address is a part of it")
        if all(map(_is_written_in_python, kind.__mro__[:-1])):
            return self.of(kind)  # Each attribute that the trace has read has a guard of its own.
        try:
            return self.of(kind), pickle.dumps(value)
        except Exception:
            raise UnsupportedError(f"it depends on an object of type {kind.__name__}") from None

    def _of_definition(self, value: Any) -> str:
        if id(value) not in self._known:
            self._known[id(value)] = value, "itself"  # A closure may hold its own function.
            self._known[id(value)] = value, digest(self._parts(value))
        return self._known[id(value)][1]

    def _parts(self, value: Any) -> object:
        if isinstance(value, CodeType):
            names = value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars
            counts = value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount
            handlers = value.co_exceptiontable
            return value.co_code, handlers, value.co_flags, names, counts, self.of(value.co_consts)
        if isinstance(value, FunctionType):
            keywords = (value.__kwdefaults__ or {}).values()
            held = *_closed_over(value), *(value.__defaults__ or ()), *keywords
            inner = (
                [self.of(each) for each in held if is_constant(each)],
                self._of_functions(("", each) for each in held),
            )
            marked = getattr(value, "_dynamo_marked_constant", False)
            return value.__globals__.get("__name__"), self.of(value.__code__), inner, marked
        own = [each for each in vars(value).items() if (value, each[0]) not in _WRAPPED_BY_DYNAMO]
        bases = [self._of_definition(base) for base in value.__mro__[1:]]
        constants = [
            (name, self.of(each)) for name, each in own if name in self._names and is_constant(each)
        ]
        return value.__module__, value.__qualname__, bases, constants, self._of_functions(own)

    def _of_functions(self, named: Iterable[tuple[str, object]]) -> object:
        return sorted(
            (name, self._of_definition(function))
            for name, value in named
            for function in _functions_in(value)
        )


def _is_written_in_python(kind: type) -> bool:
    """Its instances then keep their state in attributes. Native classes may be on the heap too."""
    is_native = any(
        isinstance(vars(kind).get(name), BuiltinFunctionType | WrapperDescriptorType)
        for name in ("__new__", "__init__")
    )
    return kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE and not is_native


def _functions_in(value: Any) -> list[FunctionType]:
    kind = type(value)
    if kind is property:
        parts = [value.fget, value.fset, value.fdel]
    else:
        parts = [value.__func__ if kind in (staticmethod, classmethod) else value]
    return [part for part in parts if type(part) is FunctionType]


def _closed_over(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # It is empty.
            yield cell.cell_contents
