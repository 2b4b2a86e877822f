"""Turns Dynamo's thousands of guards on a model into one.

That one asks their questions from a flat list, in one native call. Only a tensor's dispatch keys go
unasked, since a graph reads those as it runs. Unlike a `Structure`, the list remembers no model:
Dynamo shares a graph among all instances that pass, and never frees it.
"""

import math
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from torch import Tensor, nn

from treadle._compile.checklist import internals
from treadle._compile.internals import subject_of_guard
from treadle._compile.lookups import has_kind, is_constant
from treadle._native import Check, Checklist, hash_kind

_LAST_STEP = re.compile(r"(?P<base>.+)(\.(?P<attribute>\w+)|\['(?P<key>[^'\\]*)'\])")

_COMPLAINTS = {
    Check.attributes: "has no attributes",
    Check.item: "lacks {!r}",
    Check.lacks: "now has {!r}",
    Check.length: "no longer has {} items",
    Check.keys: "no longer has the keys {}",
    Check.type: "has another class",
    Check.equals: "is no longer {!r}",
    Check.is_same: "is no longer shared",
    Check.tensor: "has another type, layout or requires_grad",
}

Step = tuple[Check, int, Any]  # What it asks, the place of its subject, and its operand.


class _Part(NamedTuple):
    """An object inside the model that was traced, and the place of the step that finds it."""

    place: int
    value: Any


def merge_guards() -> None:
    """Those of the graph that is being compiled."""
    internals.merge_when_built(_merged)


def _merged(guards: Iterable[Any], output: Any) -> list[Any]:
    """Those that no list can take stay as they are."""
    models: list[_Draft] = []
    kept = []
    for guard in sorted(guards, key=lambda each: len(each.name)):  # A model before its parts.
        if any(model.take(guard) for model in models):
            continue
        kept.append(guard)
        is_on_class = internals.kind_of(guard) == "TYPE_MATCH"
        if is_on_class and isinstance(module := internals.guarded_object(guard, output), nn.Module):
            models.append(model := _Draft(guard.name, module, output))
            kept.append(internals.guard_beside(guard, model.make_check))
    return kept


class _Draft:
    """The list for one model. An expression is followed only through modules and dictionaries."""

    def __init__(self, name: str, model: nn.Module, output: Any) -> None:
        self._name, self._output = name, output
        self._parts = {name: _Part(0, model)}
        self._places: dict[Step, int] = {}
        self._subjects: list[str] = []  # The expression that each step is about.
        self._classes: dict[type, str] = {}

    def take(self, guard: Any) -> bool:
        if guard.name.startswith(self._name):
            with suppress(LookupError):
                return self._take(guard)
        return False

    def make_check(self, builder: Any) -> "_Guard":
        for name, part in self._parts.items():
            if type(part.value) is dict and internals.is_order_guarded(builder, part.value):
                self._ask(Check.keys, name, tuple(part.value))
        for kind, name in self._classes.items():
            internals.expire_with(builder, kind, f"type({name})")
        return _Guard(list(self._places), self._subjects)

    def _take(self, guard: Any) -> bool:
        name, value = guard.name, self._find(guard.name).value
        match internals.kind_of(guard):
            case "TYPE_MATCH" if not isinstance(value, Tensor):
                self._ask(Check.type, name, id(type(value)))
                self._classes[type(value)] = name
            case "CONSTANT_MATCH" | "EQUALS_MATCH" if is_constant(value) and not _has_nan(value):
                self._ask(Check.equals, name, value)
            case "SEQUENCE_LENGTH" | "EMPTY_NN_MODULE_HOOKS_DICT" if isinstance(value, dict):
                self._ask(Check.length, name, len(value))
            case "SEQUENCE_LENGTH" if type(value) is tuple:
                self._ask(Check.type, name, id(tuple))
                self._ask(Check.length, name, len(value))
            case "NOT_PRESENT_IN_GENERIC_DICT":
                attribute = sys.intern(subject_of_guard(guard))
                self._ask(Check.lacks, self._attributes_of(name), attribute)
            case "DUPLICATE_INPUT":
                self._ask(Check.is_same, name, self._find(subject_of_guard(guard)).place)
            case "TENSOR_MATCH" if has_kind(value):
                if not internals.asks_only_for_kind(guard, value, self._output):
                    return False
                self._ask(Check.tensor, name, hash_kind(value))
            case _:
                return False
        return True

    def _find(self, name: str) -> _Part:
        """Raises LookupError for a step of another kind."""
        if name not in self._parts:
            if (step := _LAST_STEP.fullmatch(name)) is None:
                raise LookupError
            holder = self._attributes_of(step["base"]) if step["attribute"] else step["base"]
            key, table = sys.intern(step["attribute"] or step["key"]), self._find(holder).value
            if type(table) is not dict:
                raise LookupError
            # The list may have to hold a dictionary's keys, and others could be parts of the model.
            if type(value := table[key]) is dict and not all(type(each) is str for each in value):
                raise LookupError
            self._parts[name] = _Part(self._ask(Check.item, holder, key), value)
        return self._parts[name]

    def _attributes_of(self, name: str) -> str:
        if (table := f"{name}.__dict__") not in self._parts:
            if not isinstance(module := self._find(name).value, nn.Module):
                raise LookupError
            self._parts[table] = _Part(self._ask(Check.attributes, name, None), vars(module))
        return table

    def _ask(self, check: Check, name: str, operand: object) -> int:
        if (step := (check, self._parts[name].place, operand)) not in self._places:
            self._places[step] = len(self._places) + 1
            self._subjects.append(name)
        return self._places[step]


class _Guard:
    """Dynamo takes an exception for a failed guard, and gives its message as the reason.

    It runs before the guard on the model's class, and so may be given any object.
    """

    def __init__(self, steps: list[Step], subjects: list[str]) -> None:
        self._failed_step = Checklist(steps).failed_step
        self._steps, self._subjects = steps, subjects

    def __call__(self, model: object) -> bool:
        if (place := self._failed_step(model)) is None:
            return True
        check, _, operand = self._steps[place - 1]
        raise ValueError(f"{self._subjects[place - 1]} {_COMPLAINTS[check].format(operand)}")


def _has_nan(constant: object) -> bool:
    """It would not equal another model's."""
    if isinstance(constant, tuple):
        return any(map(_has_nan, constant))
    return isinstance(constant, float) and math.isnan(constant)
