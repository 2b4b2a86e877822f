"""Follows one of Dynamo's expressions, such as `self._modules['0'].eps`, through dictionaries."""

import ast
import gc
from typing import Any, NamedTuple

from torch import nn

ABSENT = object()

Entry = tuple[dict[Any, Any], Any]  # A dictionary and a key, which it may lack.


class Lookup(NamedTuple):
    """The value is the same for as long as the entries, and the classes of the owners, are."""

    value: Any
    entries: tuple[Entry, ...] = ()
    owners: tuple[object, ...] = ()

    def item(self, key: Any) -> "Lookup":
        if type(self.value) is tuple and type(key) is int and key in range(len(self.value)):
            return self._replace(value=self.value[key])
        if type(self.value) is not dict:
            raise LookupError
        return Lookup(self.value.get(key, ABSENT), (*self.entries, (self.value, key)), self.owners)

    def attribute(self, name: str) -> "Lookup":
        """Finds what is stored, and runs no property."""
        owner = self.value
        if name == "__class__":
            return self.its_class()
        if name == "__dict__":
            return self._replace(value=_attributes(owner))
        if isinstance(owner, type):
            if name == "__mro__":
                return self._replace(value=owner.__mro__)
            found, searched = self, owner.__mro__
        else:
            found, searched = self.its_class(), (owner, *type(owner).__mro__)
        for each in searched:
            if (found := found._replace(value=_attributes(each)).item(name)).value is not ABSENT:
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

    def its_class(self) -> "Lookup":
        return Lookup(type(self.value), self.entries, (*self.owners, self.value))


def look_up(expression: str, model: object, scope: dict[str, Any]) -> Lookup:
    """`scope` holds Dynamo's own names for modules. Raises LookupError if there is another step."""

    def follow(node: ast.expr) -> Lookup:
        match node:
            case ast.Name("self") | ast.Subscript(ast.Name("L"), ast.Constant("self")):
                return Lookup(model)
            case ast.Subscript(ast.Name("G"), ast.Constant(str(name))):
                return Lookup(scope[name])
            case ast.Subscript(base, ast.Constant(key)):
                return follow(base).item(key)
            case ast.Attribute(base, name):
                return follow(base).attribute(name)
            case ast.Call(ast.Name("type"), [base]):
                return follow(base).its_class()
            case ast.Call(ast.Name("dict"), [ast.Attribute(_, "__dict__") as base]):
                return follow(base)
        raise LookupError

    try:
        return follow(ast.parse(expression, mode="eval").body)
    except SyntaxError:
        raise LookupError from None


def _attributes(owner: object) -> dict[str, Any]:
    if isinstance(owner, type):
        attributes = gc.get_referents(vars(owner))[0]  # The dictionary behind the read-only view.
    else:
        attributes = getattr(owner, "__dict__", None)
    if type(attributes) is not dict:
        raise LookupError
    return attributes
