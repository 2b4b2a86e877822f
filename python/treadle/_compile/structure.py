"""Takes the guards on a model's own structure over from Dynamo, and checks them faster.

On each call Dynamo walks every module's class, settings and hooks, which costs a small model a
fifth of its time. All of that is kept in dictionaries, and one whose version is the same holds the
same objects. Guards on tensors, and on whatever can change from within, stay with Dynamo.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import nn

from treadle._compile import internals
from treadle._compile.names import without_detours

_ABSENT = object()
_SCALARS = (bool, int, float, str, type(None))

# The dictionaries and keys that lead from the model to a value.
_Path = tuple[tuple[dict[str, Any], str], ...]


class _Facts(NamedTuple):
    entries: dict[tuple[int, str], tuple[dict[str, Any], str, object]]
    holders: dict[int, dict[str, Any]]  # Of the entries.
    empty: dict[int, dict[Any, Any]]  # Of hooks.
    modules: list[nn.Module]
    classes: list[type]


class Structure:
    """What a set of graphs assumes about one model."""

    def __init__(self, model: nn.Module, marker: str) -> None:
        """`marker` names a local of the one function that runs straight after `holds`."""
        self._model, self._marker = model, marker
        self._facts = _Facts({}, {}, {}, [], [])
        self._checked_versions: list[int] = []

    def holds(self) -> bool:
        entries, holders, empty, modules, classes = self._facts
        if any(empty.values()) or list(map(type, modules)) != classes:
            return False
        versions = list(map(internals.dict_version, holders.values()))
        if versions != self._checked_versions:
            for holder, key, value in entries.values():
                if not _is_same(holder.get(key, _ABSENT), value):
                    return False
            self._checked_versions = versions
        return True

    def take_over(self, guards: Sequence[Any]) -> list[bool]:
        """Dynamo's `guard_filter_fn`: which of a new graph's guards it must keep."""
        # After a graph break, the model may have changed since `holds`.
        if not any(guard.name == self._marker for guard in guards):
            return [True] * len(guards)
        # Other threads may be reading the old facts.
        facts = _Facts._make(part.copy() for part in self._facts)
        paths: dict[str, _Path] = {}
        _add_paths(paths, "self", (), self._model)
        kept = [not _take_over(guard, paths, facts) for guard in guards]
        self._facts = facts
        return kept


def _add_paths(paths: dict[str, _Path], name: str, path: _Path, module: nn.Module) -> None:
    """Under the names that Dynamo gives them."""
    attributes = vars(module)
    for attribute, value in attributes.items():
        paths[f"{name}.{attribute}"] = outer = (*path, (attributes, attribute))
        if attribute in internals.MODULE_TABLES:
            for key, member in value.items():
                inner = f"{name}.{attribute}[{key!r}]"
                paths[inner] = (*outer, (value, key))
                if isinstance(member, nn.Module):
                    _add_paths(paths, inner, paths[inner], member)


def _take_over(guard: Any, paths: dict[str, _Path], facts: _Facts) -> bool:
    if (path := paths.get(without_detours(guard.name))) is None:
        return False
    holder, key = path[-1]
    kind, value = guard.guard_type, holder[key]
    if guard.value is not value:
        return False
    if kind == "EMPTY_NN_MODULE_HOOKS_DICT" and not value:
        facts.empty[id(value)] = value
    elif kind == "TYPE_MATCH" and isinstance(value, nn.Module):
        facts.modules.append(value)
        facts.classes.append(type(value))
    elif kind == "NOT_PRESENT_IN_GENERIC_DICT" and isinstance(value, nn.Module):
        path = (*path, (vars(value), internals.subject_of_guard(guard)))
    elif kind == "DUPLICATE_INPUT" and (other := _other_path(guard, paths)):
        path += other
    elif not (_is_constant(value) or (kind == "TYPE_MATCH" and type(value) is dict)):
        return False
    for holder, key in path:
        facts.entries[id(holder), key] = holder, key, holder.get(key, _ABSENT)
        facts.holders[id(holder)] = holder
    return True


def _other_path(guard: Any, paths: dict[str, _Path]) -> _Path | None:
    return paths.get(without_detours(internals.subject_of_guard(guard)))


def _is_constant(value: object) -> bool:
    return type(value) in _SCALARS or (type(value) is tuple and all(map(_is_constant, value)))


def _is_same(value: object, other: object) -> bool:
    # Unlike `==`, this tells 1 from 1.0 and True.
    return value is other or (
        _is_constant(value) and _is_constant(other) and repr(value) == repr(other)
    )
