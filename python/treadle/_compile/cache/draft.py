"""Gathers an entry while Dynamo compiles a call: its graph, then its guards, and then its code."""

import logging
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from treadle._compile import fallback
from treadle._compile.cache import folder, internals
from treadle._compile.cache.answers import answers, subjects
from treadle._compile.cache.entry import Entry, GlobalsOf
from treadle._compile.cache.fingerprints import Fingerprints, is_constant
from treadle._compile.cache.internals import Values
from treadle._compile.errors import UnsupportedError, require

_GLOBAL = re.compile(r"\bG\['([^']+)'\]")
_log = logging.getLogger("treadle")


class Draft:
    def __init__(self, scope: dict[str, Any]) -> None:
        """`scope` has the globals of the function that Dynamo compiles."""
        self._scope = scope
        self._output: Any = None
        self._parts: dict[str, Any] = {}
        self._addresses: set[int] = set()  # Of all that the guards are on.
        self._obstacle: str | None = None
        self.is_open = True  # Only the first function that is compiled can be the whole call.

    def add_graph(self, output: Any, **parts: Any) -> None:
        self._output, self._parts, self._obstacle = output, parts, None

    def refuse(self, reason: str) -> None:
        self._obstacle = self._obstacle or reason

    def add_guards(self, guards: Sequence[Any]) -> None:
        output, self._output, self.is_open = self._output, None, False
        if output is None:
            return
        try:
            names = internals.traced_names(output)
            values, prints = Values(output.local_scope, self._scope), Fingerprints(names)
            assumed = internals.assumptions_of(output, guards, values)
            known = list(answers(assumed, values, prints))
            texts = (*(source.name for source in subjects(assumed)), *assumed.on_sizes)
            scope = self._globals(_GLOBAL.findall(" ".join(texts)))
            modules = _with_inner_modules((*prints.modules.values(), *scope.values()), names)
            namespaces = {name: prints.of_namespace(each) for name, each in modules.items()}
        except Exception as failure:
            self.refuse(fallback.reason_for(failure))
            return
        self._addresses = {id(guard.value) for guard in guards}
        self._parts.update(
            assumed=assumed, answers=known, names=names, namespaces=namespaces, scope=scope
        )

    def save(self, path: Path, key: str, model: object, codes: Iterable[CodeType]) -> None:
        """`codes` are all that Dynamo has written for the function."""
        for code in codes if self._obstacle is None else ():
            if self._parts.get("name") in code.co_names:
                try:
                    folder.write(path, key, self._entry(code).pickled())
                except OSError as error:
                    self.refuse(str(error))
                except Exception as failure:
                    self.refuse(fallback.reason_for(failure))
        if self._obstacle is not None:
            message = "treadle: a graph of %s is left out of the cache: %s"
            _log.warning(message, type(model).__name__, self._obstacle)

    def _entry(self, code: CodeType) -> Entry:
        entry = Entry(**self._parts, code=code)
        keys = (key for guard in entry.assumed.guards for key in guard.keywords.values())
        numbers = _integers((*code.co_consts, *keys))
        require(self._addresses.isdisjoint(numbers), "it depends on the id() of an object")
        for constant in code.co_consts:
            is_plain = is_constant(constant) or isinstance(constant, CodeType | type)
            require(is_plain, f"its code holds an object of type {type(constant).__name__}")
        entry.scope.update(self._globals(set(code.co_names) - {entry.name}))
        return entry

    def _globals(self, names: Iterable[str]) -> dict[str, Any]:
        return {name: _by_name(self._scope[name]) for name in set(names) if name in self._scope}


def _by_name(value: object) -> object:
    """What a later process finds by its name, and not a copy of today's state."""
    if isinstance(value, ModuleType | type | FunctionType | BuiltinFunctionType):
        return value
    for name, module in list(sys.modules.items()):
        if isinstance(module, ModuleType) and object.__getattribute__(module, "__dict__") is value:
            return GlobalsOf(name)
    raise UnsupportedError(f"it uses a {type(value).__name__} that cannot be imported")


def _integers(values: Iterable[object]) -> Iterator[int]:
    for value in values:
        if isinstance(value, tuple | frozenset):
            yield from _integers(value)
        elif isinstance(value, int):
            yield value


def _with_inner_modules(values: Iterable[object], names: Collection[str]) -> dict[str, ModuleType]:
    """The modules among them, and those that the traced functions can reach from these."""
    modules: dict[str, ModuleType] = {}
    pending = list(values)
    while pending:
        module = pending.pop()
        is_new = isinstance(module, ModuleType) and module.__name__ not in modules
        if is_new and sys.modules.get(name := vars(module).get("__name__", "")) is module:
            modules[name] = sys.modules[name]
            pending += [value for key, value in vars(module).items() if key in names]
    return modules
