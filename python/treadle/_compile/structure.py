"""Takes the guards on a model's own structure over from Dynamo, and checks them faster.

On each call Dynamo walks every module's class, settings, hooks and tensors, which costs a small
model a fifth of its time. All of that is kept in dictionaries, and one whose version is the same
holds the same objects. Guards on whatever else can change from within stay with Dynamo.
"""

import copy
import re
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from operator import getitem
from typing import Any

from torch import Tensor, nn

from treadle._compile import internals
from treadle._compile.lookups import ABSENT, Entry, Lookup, look_up
from treadle._native import hash_structure
from treadle._torch.routing import is_dense_on_cpu

Fetch = Callable[[], Iterable[Any]]

_SCALARS = (bool, int, float, str, type(None))
_MODEL_TENSOR = re.compile(r"\b_(parameters|buffers)('\])?\['[^']*'\]$")
_IDENTITY_GUARDS = ("ID_MATCH", "CLASS_MATCH", "MODULE_MATCH", "BUILTIN_MATCH")


class _Facts:
    """Each table is by the `id` of what it is about."""

    def __init__(self) -> None:
        self.entries: dict[tuple[int, Any], tuple[dict[Any, Any], Any, object]] = {}
        self.keys: dict[int, tuple[dict[Any, Any], list[Any]]] = {}
        self.classes: dict[int, tuple[object, type]] = {}
        # A tensor may give way to another of its kind, so none is kept alive here.
        self.tensors: dict[tuple[int, Any], tuple[dict[Any, Any], Any, int]] = {}

    def add(self, found: Lookup) -> None:
        for holder, key in found.entries:
            self.entries[id(holder), key] = holder, key, holder.get(key, ABSENT)
        for owner in found.owners:
            self.classes[id(owner)] = owner, type(owner)

    def are_true(self) -> bool:
        return (
            all(type(owner) is known for owner, known in self.classes.values())
            and all(list(holder) == keys for holder, keys in self.keys.values())
            and all(_is_same(at.get(key, ABSENT), was) for at, key, was in self.entries.values())
            and all(_kind(at.get(key)) == kind for at, key, kind in self.tensors.values())
        )


class _Check:
    """Goes through the facts again only when a hash of what they are about has changed."""

    def __init__(self, facts: _Facts) -> None:
        self.facts = facts
        holders = [holder for holder, _, _ in facts.entries.values()]
        holders += [holder for holder, keys in facts.keys.values() if keys]
        self._watched = (
            tuple({id(holder): holder for holder in holders}.values()),
            tuple(holder for holder, keys in facts.keys.values() if not keys),
            tuple(owner for owner, _ in facts.classes.values()),
        )
        self._tables = [table for table, _, _ in facts.tensors.values()]
        self._names = [name for _, name, _ in facts.tensors.values()]
        self._distinct = len(set(map(id, map(dict.get, self._tables, self._names))))
        self._last: tuple[int | None, bool] = None, False

    def passes(self) -> bool:
        tensors = tuple(map(dict.get, self._tables, self._names))
        state = hash_structure(internals.dict_version, *self._watched, tensors)
        if (last := self._last)[0] != state:
            self._last = last = state, self.facts.are_true()
        return last[1] and len(set(map(id, tensors))) == self._distinct  # Or some were tied.


class Structure:
    """What a set of graphs assumes about one model."""

    def __init__(self, model: nn.Module, marker: str, scope: dict[str, Any]) -> None:
        """`marker` names a local of the one function that runs straight after `holds`, and `scope`
        is that function's globals. After a graph break, the model may have changed since `holds`.
        """
        self._model, self.marker, self._scope = model, marker, scope
        self._check = _Check(_Facts())
        self._fetches: list[Fetch] = []
        self.takes_tensors = True  # Whether to take over the new graph's guards on tensors.

    def holds(self) -> bool:
        return self._check.passes()

    def take_over(self, guards: Sequence[Any]) -> list[bool]:
        """Dynamo's `guard_filter_fn`: which of a new graph's guards it must keep."""
        for guard in guards:
            internals.forget_guarded_object(guard)  # A NumPy array is a new tensor each time.
        kept = [True] * len(guards)
        if any(guard.name == self.marker for guard in guards):
            facts = self._copy_facts()
            for place, guard in enumerate(guards):
                with suppress(LookupError):
                    kept[place] = not self._take_over(guard, facts)
            self._check = _Check(facts)
        return kept

    def locate_tensors(self, expressions: Sequence[str]) -> tuple[list[int], Fetch]:
        """The places of the model's own tensors, and how to get them while the structure holds.

        Dynamo keeps a graph for a while after its model, so the function refers to them weakly.
        """
        facts, located = self._copy_facts(), {}
        for place, expression in enumerate(expressions):
            with suppress(LookupError):
                located[place] = self._add_tensor(expression, facts)
        self._check = _Check(facts)
        tables, names = ([entry[part] for entry in located.values()] for part in (0, 1))
        self._fetches.append(fetch := partial(map, getitem, tables, names))
        return list(located), weakref.proxy(fetch)

    def _copy_facts(self) -> _Facts:
        """Other threads may be reading the old ones."""
        facts = _Facts()
        vars(facts).update({name: copy.copy(of) for name, of in vars(self._check.facts).items()})
        return facts

    def _look_up(self, expression: str) -> Lookup:
        return look_up(expression, self._model, self._scope)

    def _add_tensor(self, expression: str, facts: _Facts) -> Entry:
        found = self._look_up(expression)
        is_plain = type(found.value) in (Tensor, nn.Parameter) and is_dense_on_cpu(found.value)
        if not (is_plain and _MODEL_TENSOR.search(expression)):
            raise LookupError
        table, name = found.entries[-1]
        facts.add(found._replace(entries=found.entries[:-1]))
        facts.tensors[id(table), name] = table, name, _kind(found.value)
        return table, name

    def _take_over(self, guard: Any, facts: _Facts) -> bool:
        found = self._look_up(guard.name)
        kind, value = guard.guard_type, found.value
        # Dynamo reads a class's attributes from a copy.
        if guard.value is not value and not guard.name.endswith(".__dict__)"):
            return False
        if kind == "TENSOR_MATCH":
            if self.takes_tensors:
                self._add_tensor(guard.name, facts)
            return self.takes_tensors
        if kind in ("EMPTY_NN_MODULE_HOOKS_DICT", "DICT_KEYS_MATCH") and isinstance(value, dict):
            if value and type(value) is not dict:  # An OrderedDict keeps its order elsewhere.
                return False
            facts.keys[id(value)] = value, list(value)
        elif kind == "TYPE_MATCH" and not isinstance(value, Tensor | list):
            found = found.its_class()
        elif kind == "NOT_PRESENT_IN_GENERIC_DICT":
            found = found.attribute("__dict__").item(internals.subject_of_guard(guard))
        elif kind in ("DICT_CONTAINS", "DICT_NOT_CONTAINS"):
            found = found.item(internals.subject_of_guard(guard))
        elif kind == "HASATTR":
            found = found.presence(internals.subject_of_guard(guard))
        elif kind == "DUPLICATE_INPUT":
            facts.add(self._look_up(internals.subject_of_guard(guard)))
        elif not (kind in _IDENTITY_GUARDS or _is_constant(value)):
            return False
        facts.add(found)
        return True


def _kind(tensor: object) -> int:
    return hash_structure(internals.dict_version, (), (), (), (tensor,))


def _is_constant(value: object) -> bool:
    return type(value) in _SCALARS or (type(value) is tuple and all(map(_is_constant, value)))


def _is_same(value: object, other: object) -> bool:
    # Unlike `==`, this tells 1 from 1.0 and True.
    return value is other or (
        _is_constant(value) and _is_constant(other) and repr(value) == repr(other)
    )
