"""The question that each kind of guard asks, with an answer that means the same in any process."""

from collections.abc import Iterator
from typing import Any

from treadle._compile.cache import internals
from treadle._compile.cache.fingerprints import Fingerprints
from treadle._compile.cache.internals import Assumptions, StoredGuard, Values
from treadle._compile.errors import UnsupportedError

_ON_IDENTITY = (
    *("ID_MATCH", "CLASS_MATCH", "MODULE_MATCH", "BUILTIN_MATCH", "FUNCTION_MATCH"),
    "CLOSURE_MATCH",
)
_ON_VALUE = ("CONSTANT_MATCH", "EQUALS_MATCH", "BOOL_MATCH", "NONE_MATCH")
# The state is a part of a file's key, and sizes are checked by Dynamo's own code.
_ON_NO_OBJECT = (
    *("GRAD_MODE", "DETERMINISTIC_ALGORITHMS", "GLOBAL_STATE", "TORCH_FUNCTION_STATE"),
    *("DEFAULT_DEVICE", "AUTOGRAD_SAVED_TENSORS_HOOKS", "SHAPE_ENV"),
)


def subjects(assumed: Assumptions) -> list[Any]:
    return [*(guard.source for guard in assumed.guards), *assumed.unguarded]


def answers(assumed: Assumptions, values: Values, prints: Fingerprints) -> Iterator[object]:
    """One for each of `subjects`. Raises UnsupportedError if one has none."""
    # A trace may have asked whether two objects are the same.
    first_places: dict[int, int] = {}
    for place, guard in enumerate(assumed.guards):
        if guard.kind in _ON_NO_OBJECT:
            yield None
            continue
        value = values.of(guard.source)
        if guard.kind == "TENSOR_MATCH":
            layout = _layout(value, assumed.layouts[guard.source])
            yield prints.of(type(value)), layout, first_places.setdefault(id(value), place)
        elif guard.kind in _ON_IDENTITY:
            yield prints.of(value), first_places.setdefault(id(value), place)
        else:
            yield _answer(guard, value, values, prints)
    for source in assumed.unguarded:
        yield prints.of(values.of(source))


def _answer(guard: StoredGuard, value: Any, values: Values, prints: Fingerprints) -> object:
    match guard.kind:
        case kind if kind in _ON_VALUE:
            return prints.of(value)
        case "TYPE_MATCH":
            return prints.of(type(value)), prints.of_attributes(value)
        case "SEQUENCE_LENGTH" | "EMPTY_NN_MODULE_HOOKS_DICT":
            return prints.of(type(value)), len(value)
        case "DICT_KEYS_MATCH":
            return prints.of(list(dict.keys(value)))
        case "MAPPING_KEYS_CHECK":
            return prints.of(list(value.keys()))
        case "HASATTR":
            return hasattr(value, guard.keywords["attr"])
        case "NOT_PRESENT_IN_GENERIC_DICT":
            return guard.keywords["attr"] in object.__getattribute__(value, "__dict__")
        case "DICT_CONTAINS" | "DICT_NOT_CONTAINS":
            return dict.__contains__(value, guard.keywords["key"])
        case "SET_CONTAINS" | "SET_NOT_CONTAINS":
            return guard.keywords["key"] in value
        case "DUPLICATE_INPUT":
            return value is values.of(guard.keywords["source_b"])
        case "WEAKREF_ALIVE" | "NOT_NONE_MATCH":
            return value is None
    raise UnsupportedError(f"Dynamo's guard {guard.kind} on {guard.name} cannot be stored")


def _layout(tensor: Any, traced: dict[str, list[int | None]]) -> object:
    actual, expected = (*tensor.shape, *tensor.stride()), (*traced["size"], *traced["stride"])
    fixed = [size for size, known in zip(actual, expected, strict=False) if known is not None]
    kind = str(tensor.dtype), str(tensor.device), internals.dispatch_keys(tensor)
    return kind, tensor.requires_grad, tensor.dim(), fixed
