"""Finds the entry that serves a call, and makes of it what Dynamo would have made."""

import importlib
import pickle
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

from treadle._compile import causes, fallback
from treadle._compile.binding import fetching_tensors
from treadle._compile.cache import folder
from treadle._compile.cache.answers import answers, subjects
from treadle._compile.cache.entry import Entry
from treadle._compile.cache.fingerprints import Fingerprints
from treadle._compile.cache.internals import Checks, Values
from treadle._compile.lowering import stored_graph
from treadle._compile.options import Options
from treadle._compile.structure import Structure


class _MissError(Exception):
    """Says what differs."""


class Loaded(NamedTuple):
    checks: Checks
    run: Callable[..., Any]  # Dynamo's code, which takes the arguments of `call_forward`.


def load(
    path: Path, key: str, given: dict[str, Any], structure: Structure, options: Options
) -> Loaded | None:
    """For the call that has these locals."""
    for data in folder.read(path, key):
        try:
            entry = _unpickled(data)
            values = Values(given, entry.scope)
            _compare(entry, values)
            return _revived(entry, values, structure, options)
        except _MissError as miss:
            causes.log(given["self"], f"passes over a graph in the cache: {miss}")
        except Exception as failure:
            causes.log(given["self"], f"cannot load a graph: {fallback.reason_for(failure)}")
    return None


def _unpickled(data: bytes) -> Entry:
    try:
        entry: Entry = pickle.loads(data)
    except (AttributeError, ImportError) as error:  # It names something that is gone.
        raise _MissError(error) from None
    return entry


def _compare(entry: Entry, values: Values) -> None:
    assumed, prints = entry.assumed, Fingerprints(entry.names)
    found = answers(assumed, values, prints)
    for source, known in zip(subjects(assumed), entry.answers, strict=True):
        try:
            is_same = next(found) == known
        except Exception:  # Such as for an attribute that this model lacks.
            is_same = False
        if not is_same:
            raise _MissError(f"{source.name} differs")
    on_sizes = [guard for guard in assumed.guards if guard.kind == "SHAPE_ENV"]
    if not Checks(entry.code, assumed._replace(guards=on_sizes), values).check(values.given):
        raise _MissError("it is for other sizes")
    for name, known in entry.namespaces.items():
        try:
            module = importlib.import_module(name)
        except ImportError as error:
            raise _MissError(error) from None
        if prints.of_namespace(module) != known:
            raise _MissError(f"the module {name} has changed")


def _revived(entry: Entry, values: Values, structure: Structure, options: Options) -> Loaded:
    run = stored_graph.restore(entry.graph, options)
    structure.takes_tensors = bool(entry.inputs)
    call, fetched = fetching_tensors(run, entry.inputs, structure, entry.scope)
    if fetched != entry.fetched:
        raise _MissError("the model holds its tensors in another way")
    guards = entry.assumed.guards
    keeps = structure.take_over(values.for_filter(guards), entry.scope)
    kept = [guard for guard, is_kept in zip(guards, keeps, strict=True) if is_kept]
    checks = Checks(entry.code, entry.assumed._replace(guards=kept), values)
    if not checks.check(values.given):
        raise _MissError("its guards fail")
    entry.scope[entry.name] = structure.own(call)
    return Loaded(checks, FunctionType(entry.code, entry.scope))
