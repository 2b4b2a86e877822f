"""Takes the guards on a model's own structure over from Dynamo, and checks them faster.

On each call Dynamo walks every module's class, settings, hooks and tensors, which costs a small
model a fifth of its time. Most of that is kept in dictionaries, and one whose version is the
same holds the same objects. Guards on whatever else can change from within stay with Dynamo.
"""

import copy
import re
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from operator import getitem
from types import FunctionType
from typing import Any

from torch import Tensor, nn

from treadle._compile import internals
from treadle._compile.lookups import (
    ABSENT,
    Entry,
    Lookup,
    Lookups,
    has_kind,
    is_constant,
    steps_into_arguments,
)
from treadle._native import hash_kind, hash_structure

Fetch = Callable[[], Iterable[Any]]

_MODEL_TENSOR = re.compile(r"\b_(parameters|buffers)('\])?\['[^']*'\]$")
_IDENTITY_GUARDS = ("ID_MATCH", "CLASS_MATCH", "MODULE_MATCH", "BUILTIN_MATCH")


class _Facts:
    """Each table is by the `id` of what it is about."""

    def __init__(self) -> None:
        self.entries: dict[tuple[int, Any], tuple[dict[Any, Any], Any, object]] = {}
        self.keys: dict[int, tuple[dict[Any, Any], list[Any]]] = {}
        self.classes: dict[int, tuple[object, type]] = {}
        self.slots: dict[tuple[int, str], tuple[object, str, object]] = {}
        # A tensor may give way to another of its kind, so none is kept alive here.
        self.tensors: dict[tuple[int, Any], tuple[dict[Any, Any], Any, int]] = {}

    def add(self, found: Lookup, model: nn.Module | None) -> None:
        """Leaves the model itself out, so as not to keep it alive."""
        for holder, key in found.entries:
            self.entries[id(holder), key] = holder, key, holder.get(key, ABSENT)
        for owner in found.owners:
            if owner is not model:
                self.classes[id(owner)] = owner, type(owner)
        for owner, name in found.slots:
            if owner is not model:
                self.slots[id(owner), name] = owner, name, getattr(owner, name)

    def untrue(self) -> Iterator[tuple[object, object]]:
        """What has changed, as an object or a dictionary, and the name of the part, if any."""
        yield from ((of, "__class__") for of, was in self.classes.values() if type(of) is not was)
        yield from (fact[:2] for fact in self.slots.values() if not _is_in_slot(*fact))
        yield from ((holder, None) for holder, keys in self.keys.values() if list(holder) != keys)
        for holder, key, was in self.entries.values():
            if not _is_same(holder.get(key, ABSENT), was):
                yield holder, key
        for holder, key, kind in self.tensors.values():
            if hash_kind(holder.get(key)) != kind:
                yield holder, key


class _Check:
    """Goes through the facts again only when a hash of what they are about has changed."""

    def __init__(self, facts: _Facts) -> None:
        self.facts = facts
        holders = [holder for holder, _, _ in facts.entries.values()]
        holders += [holder for holder, keys in facts.keys.values() if keys]
        self._tables, self._names = _columns(facts.tensors)
        self._watched = (
            tuple({id(holder): holder for holder in holders}.values()),
            tuple(holder for holder, keys in facts.keys.values() if not keys),
            tuple(owner for owner, _ in facts.classes.values()),
            *_columns(facts.slots),
            self._tables,
            self._names,
        )
        self.tensor_ids = self._find_tensor_ids()
        self._distinct = len(self.tensor_ids)
        self._identities: int | None = None
        self._last: tuple[int | None, bool] = None, False

    def passes(self) -> bool:
        state, identities = hash_structure(internals.dict_version, *self._watched)
        if (last := self._last)[0] != state:
            self._last = last = state, not any(self.facts.untrue())
        if identities != self._identities:
            self.tensor_ids, self._identities = self._find_tensor_ids(), identities
        return last[1] and len(self.tensor_ids) == self._distinct  # Or some were tied.

    def _find_tensor_ids(self) -> set[int]:
        return set(map(id, map(dict.get, self._tables, self._names)))


class Structure:
    """What a set of graphs assumes about one model."""

    def __init__(self, model: nn.Module, marker: str, scope: dict[str, Any]) -> None:
        """`marker` names a local of the one function that runs straight after `holds`, and `scope`
        is that function's globals. After a graph break, the model may have changed since `holds`.
        """
        self._model, self.marker, self._scope = weakref.ref(model), marker, scope
        self._class, self._attributes = type(model), vars(model)
        # The ways to the tensors that lie inside an argument, as in a list.
        self._inner_tensors: dict[str, list[Callable[[Any], Any]]] = {}
        self._check = _Check(_Facts())
        self._graphs: list[Callable[..., Any]] = []
        self.takes_tensors = True  # Whether to take over the new graph's guards on tensors.

    def holds(self, model: nn.Module) -> bool:
        is_same = type(model) is self._class and vars(model) is self._attributes
        return is_same and self._check.passes()

    def change(self, model: nn.Module) -> str:
        """Names one thing that keeps it from holding."""
        for holder, key in self._check.facts.untrue():
            return f"{_path_to(holder, key, model)} has changed"
        is_same = type(model) is self._class and vars(model) is self._attributes
        return "its tensors are tied in another way" if is_same else "its class has changed"

    def is_given_own_tensor(self, args: Any, kwargs: Any) -> bool:
        """Whether the arguments hold one of the model's tensors, as of the last call of `holds`."""
        given = [*args, *kwargs.values()]
        for steps in self._inner_tensors.values():
            value: object = {"args": args, "kwargs": kwargs}
            try:
                for step in steps:
                    value = step(value)
            except (AttributeError, LookupError, TypeError):  # These arguments are of another kind.
                continue
            given.append(value)
        return not self._check.tensor_ids.isdisjoint(map(id, given))

    def own(self, graph: Callable[..., Any]) -> Callable[..., Any]:
        """A stand-in to give to Dynamo, which would keep the graph and its Programs for ever."""
        self._graphs.append(graph)
        reference: Any = weakref.ref(graph)
        return lambda *inputs: reference()(*inputs)

    def take_over(self, guards: Sequence[Any], scope: dict[str, Any] | None = None) -> list[bool]:
        """Dynamo's `guard_filter_fn`: which of a new graph's guards it must keep.

        `scope` is for a graph whose code has globals of its own.
        """
        for guard in guards:
            internals.forget_guarded_object(guard)  # A NumPy array is a new tensor each time.
        kept = [True] * len(guards)
        if any(guard.name == self.marker for guard in guards):
            self._follow_inner_tensors(guards)
            facts, lookups = self._copy_facts(), Lookups(self._model(), scope or self._scope)
            for place, guard in enumerate(guards):
                with suppress(LookupError):
                    kept[place] = not self._take_over(guard, facts, lookups)
            self._check = _Check(facts)
        return kept

    def locate_tensors(
        self, expressions: Sequence[str], scope: dict[str, Any] | None = None
    ) -> tuple[list[int], Fetch]:
        """The places of the model's own tensors, and how to get them while the structure holds."""
        facts, located = self._copy_facts(), {}
        lookups = Lookups(self._model(), scope or self._scope)
        for place, expression in enumerate(expressions):
            with suppress(LookupError):
                located[place] = self._add_tensor(expression, facts, lookups)
        self._check = _Check(facts)
        tables, names = ([entry[part] for entry in located.values()] for part in (0, 1))
        return list(located), partial(map, getitem, tables, names)

    def _follow_inner_tensors(self, guards: Sequence[Any]) -> None:
        ways = dict(self._inner_tensors)  # Other threads may be reading the old ones.
        for name in (guard.name for guard in guards if guard.guard_type == "TENSOR_MATCH"):
            try:
                steps = steps_into_arguments(name)
            except LookupError:
                self.takes_tensors = False
            else:
                if steps is not None and len(steps) > 2:
                    ways[name] = steps
        self._inner_tensors = ways

    def _copy_facts(self) -> _Facts:
        """Other threads may be reading the old ones."""
        facts = _Facts()
        vars(facts).update({name: copy.copy(of) for name, of in vars(self._check.facts).items()})
        return facts

    def _add_tensor(self, expression: str, facts: _Facts, lookups: Lookups) -> Entry:
        found = lookups.find(expression)
        if not (has_kind(found.value) and _MODEL_TENSOR.search(expression)):
            raise LookupError
        table, name = found.entries[-1]
        facts.add(found._replace(entries=found.entries[:-1]), self._model())
        facts.tensors[id(table), name] = table, name, hash_kind(found.value)
        return table, name

    def _take_over(self, guard: Any, facts: _Facts, lookups: Lookups) -> bool:
        found = lookups.find(guard.name)
        kind, value = guard.guard_type, found.value
        # Dynamo reads a class's attributes from a copy.
        if guard.value is not value and not guard.name.endswith(".__dict__)"):
            return False
        if kind == "TENSOR_MATCH":
            if self.takes_tensors:
                self._add_tensor(guard.name, facts, lookups)
            return self.takes_tensors
        if kind in ("EMPTY_NN_MODULE_HOOKS_DICT", "DICT_KEYS_MATCH") and isinstance(value, dict):
            if value and type(value) is not dict:  # An OrderedDict keeps its order elsewhere.
                return False
            facts.keys[id(value)] = value, list(value)
        elif kind == "TYPE_MATCH" and not isinstance(value, Tensor | list):
            found = found.its_class()
        elif kind == "NOT_PRESENT_IN_GENERIC_DICT":
            found = found.attribute("__dict__").item(internals.subject_of_guard(guard.orig_guard))
        elif kind in ("DICT_CONTAINS", "DICT_NOT_CONTAINS"):
            found = found.item(internals.subject_of_guard(guard.orig_guard))
        elif kind == "HASATTR":
            found = found.presence(internals.subject_of_guard(guard.orig_guard))
        elif kind == "DUPLICATE_INPUT":
            facts.add(lookups.find(internals.subject_of_guard(guard.orig_guard)), self._model())
        elif kind == "CLOSURE_MATCH" and type(value) is FunctionType:
            found = found.attribute("__code__")
        elif not (kind in _IDENTITY_GUARDS or is_constant(value)):
            return False
        facts.add(found, self._model())
        return True


def _path_to(holder: object, key: object, model: nn.Module) -> str:
    for path, module in model.named_modules(prefix="self"):
        tables = [name for name, table in vars(module).items() if table is holder]
        if tables or holder is module or holder is vars(module):
            shown = [name for name in tables if key is None or not name.startswith("_")]
            return ".".join(str(part) for part in (path, *shown[:1], key) if part is not None)
    return "a dictionary that it reads" if key is None else f"the attribute or global {key!r}"


def _columns(facts: dict[Any, Any]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """What holds the subject of each fact, and under which name."""
    return tuple(fact[0] for fact in facts.values()), tuple(fact[1] for fact in facts.values())


def _is_in_slot(owner: object, name: str, value: object) -> bool:
    """An equal one will not do: the hash is of its address, which only a living object keeps."""
    with suppress(ValueError):  # An empty cell raises.
        return getattr(owner, name, ABSENT) is value
    return False


def _is_same(value: object, other: object) -> bool:
    # Unlike `==`, this tells 1 from 1.0 and True.
    return value is other or (
        is_constant(value) and is_constant(other) and repr(value) == repr(other)
    )
