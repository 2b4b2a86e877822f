"""Follows one of Dynamo's expressions, such as `self._modules['0'].eps`, through dictionaries."""

import ast
import gc
import sys
import weakref
from collections.abc import Callable
from operator import attrgetter, itemgetter
from types import CodeType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

from torch import Tensor, dtype, nn

from treadle._bridge.routing import is_dense_on_cpu
from treadle._native import hash_kind

ABSENT = object()

Entry = tuple[dict[Any, Any], Any]  # A dictionary and a key, which it may lack.
Slot = tuple[object, str]  # An object, and an attribute that it keeps outside any dictionary.

_SCALARS = (bool, int, float, str, type(None), dtype, CodeType)
_SLOTS = (
    *("__code__", "__defaults__", "__kwdefaults__", "__closure__", "cell_contents", "__name__"),
    "_reference",
)


class Lookup(NamedTuple):
    """The value is the same for as long as the entries, the owners' classes and the slots are."""

    value: Any
    entries: tuple[Entry, ...] = ()
    owners: tuple[object, ...] = ()
    slots: tuple[Slot, ...] = ()

    def item(self, key: Any) -> "Lookup":
        if type(self.value) is tuple and type(key) is int and key in range(len(self.value)):
            return self._replace(value=self.value[key])
        if type(self.value) is not dict:
            raise LookupError
        if type(key) is str:  # So that a thousand look-ups share a few strings, in the cache.
            key = sys.intern(key)
        entries = (*self.entries, (self.value, key))
        return self._replace(value=self.value.get(key, ABSENT), entries=entries)

    def attribute(self, name: str) -> "Lookup":
        """Finds what is stored, and runs no property."""
        owner = self.value
        if name == "__class__":
            return self.its_class()
        if name == "__dict__":
            return self._attributes_of(owner)
        if name in _SLOTS and _is_slot(owner, name):
            return self._replace(value=getattr(owner, name), slots=(*self.slots, (owner, name)))
        if isinstance(owner, type):
            if name == "__mro__":
                return self._replace(value=owner.__mro__)
            found, searched = self, owner.__mro__
        else:
            found, searched = self.its_class(), (owner, *type(owner).__mro__)
        for each in searched:
            if (found := found._attributes_of(each).item(name)).value is not ABSENT:
                break
        return found

    def presence(self, name: str) -> "Lookup":
        """Every entry that `hasattr` depends on."""
        found = self.attribute(name)
        if hasattr(type(found.value), "__get__"):
            raise LookupError
        if found.value is not ABSENT:
            return found
        fallback = self.its_class().attribute("__getattr__")
        entries = found.entries + fallback.entries
        if fallback.value is nn.Module.__getattr__:
            for table in "_parameters", "_buffers", "_modules":
                entries += self.attribute(table).item(name).entries
        elif fallback.value is not ABSENT:
            raise LookupError
        return found._replace(entries=entries)

    def referent(self) -> "Lookup":
        if type(self.value) is not weakref.ref or (value := self.value()) is None:
            raise LookupError
        return self._replace(value=value, owners=(*self.owners, value))

    def its_class(self) -> "Lookup":
        return self._replace(value=type(self.value), owners=(*self.owners, self.value))

    def _attributes_of(self, owner: object) -> "Lookup":
        if isinstance(owner, type):  # The dictionary behind the read-only view.
            return self._replace(value=gc.get_referents(vars(owner))[0])
        if not _is_slot(owner, "__dict__") or type(vars(owner)) is not dict:
            raise LookupError
        if type(owner) is ModuleType:  # It cannot be given another.
            return self._replace(value=vars(owner))
        return self._replace(value=vars(owner), slots=(*self.slots, (owner, "__dict__")))


class Lookups:
    """For a while in which nothing changes. Thousands of expressions begin in the same few ways."""

    def __init__(self, model: object, scope: dict[str, Any]) -> None:
        """`scope` holds Dynamo's own names for modules."""
        self.model, self._scope = model, scope
        self._known: dict[bytes, Lookup] = {}

    def find(self, expression: str) -> Lookup:
        """Raises LookupError if there is a step of another kind."""
        text = expression.encode()
        if text in self._known:
            return self._known[text]
        try:
            return self._follow(ast.parse(text, mode="eval").body, text)
        except SyntaxError:
            raise LookupError from None

    def _follow(self, node: ast.expr, text: bytes) -> Lookup:
        part = text[node.col_offset : node.end_col_offset]
        if part not in self._known:
            self._known[part] = self._last_step(node, text)
        return self._known[part]

    def _last_step(self, node: ast.expr, text: bytes) -> Lookup:
        match node:
            case ast.Name("self") | ast.Subscript(ast.Name("L"), ast.Constant("self")):
                return Lookup(self.model)
            case ast.Subscript(ast.Name("G"), ast.Constant(str(name))):
                return Lookup(self._scope[name])
            case ast.Subscript(base, ast.Constant(key)):
                return self._follow(base, text).item(key)
            case ast.Attribute(base, name):
                return self._follow(base, text).attribute(name)
            case ast.Call(ast.Name("type"), [base]):
                return self._follow(base, text).its_class()
            case ast.Call(ast.Name("dict"), [ast.Attribute(_, "__dict__") as base]):
                return self._follow(base, text)
            case ast.Call(base, []):
                return self._follow(base, text).referent()
        raise LookupError


def steps_into_arguments(expression: str) -> list[Callable[[Any], Any]] | None:
    """From a dictionary of `args` and `kwargs` to the expression's value. None if it is elsewhere.

    Raises LookupError for a step that is neither an item nor an attribute.
    """

    def follow(node: ast.expr) -> list[Callable[[Any], Any]]:
        match node:
            case ast.Name(name):
                return [itemgetter(name)]
            case ast.Subscript(base, ast.Constant(key)):
                return [*follow(base), itemgetter(key)]
            case ast.Attribute(base, name):
                return [*follow(base), attrgetter(name)]
        raise LookupError

    if "args" not in expression:
        return None
    try:
        tree = ast.parse(expression, mode="eval").body
    except SyntaxError:
        raise LookupError from None
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    return None if names.isdisjoint(("args", "kwargs")) else follow(tree)


def is_constant(value: object) -> bool:
    return type(value) in _SCALARS or (type(value) is tuple and all(map(is_constant, value)))


def has_kind(value: Any) -> bool:
    """Whether it is a tensor that `hash_kind` can tell from one of another type or layout."""
    return (
        type(value) in (Tensor, nn.Parameter) and is_dense_on_cpu(value) and hash_kind(value) != 0
    )


def _is_slot(owner: object, name: str) -> bool:
    """Whether reading it runs no Python, and gives a stored object."""
    descriptor = next((vars(of)[name] for of in type(owner).__mro__ if name in vars(of)), None)
    if not isinstance(descriptor, GetSetDescriptorType | MemberDescriptorType):
        return False
    try:
        return descriptor.__get__(owner) is descriptor.__get__(owner)
    except (AttributeError, TypeError, ValueError):  # Such as for an empty cell.
        return False
