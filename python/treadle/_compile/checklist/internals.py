"""The private names of Dynamo's that merging its guards takes, on the tested releases alone."""

import functools
import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import torch
from torch._dynamo import config, guards
from torch._dynamo.source import is_from_unspecialized_builtin_nn_module_source

from treadle._compile.internals import current_tracer

Merge = Callable[[Iterable[Any], Any], list[Any]]  # Of a trace's guards, and its output graph.

_MERGE = "treadle_merge"


def merge_when_built(merge: Merge) -> None:
    """Has Dynamo build the current trace's guards from what `merge` makes of them.

    That takes a wrapper for the whole process, which leaves other traces alone.
    """
    if (tracer := current_tracer()) is not None:
        _wrap_guard_building()
        vars(tracer.output)[_MERGE] = merge


@functools.cache
def _wrap_guard_building() -> None:
    manager: Any = guards.CheckFunctionManager
    build = manager.__init__
    signature = inspect.signature(build)

    @functools.wraps(build)
    def build_merged(*arguments: Any, **named: Any) -> None:
        given = signature.bind(*arguments, **named).arguments
        output = given["output_graph"]
        if (merge := getattr(output, _MERGE, None)) and not _needs_each_guard(given):
            with torch._C.DisableTorchFunction():
                merged = merge(output.guards, output)
            output.guards.inner = type(output.guards.inner)(merged)
        build(*arguments, **named)

    manager.__init__ = build_merged


def _needs_each_guard(arguments: dict[str, Any]) -> bool:
    """To filter them, to store them, or to learn which dictionaries it must watch."""
    return bool(
        arguments.get("guard_filter_fn")
        or arguments.get("save_guards")
        or config.caching_precompile
        or config.use_recursive_dict_tags_for_guards
    )


def kind_of(guard: Any) -> str:
    return str(guard.create_fn_name())


def guarded_object(guard: Any, output: Any) -> object:
    """None if it takes one of Dynamo's helpers to find it."""
    with suppress(Exception):
        return eval(guard.name, {"L": output.local_scope, "G": output.global_scope})
    return None


def asks_only_for_kind(guard: Any, tensor: torch.Tensor, output: Any) -> bool:
    """Whether it is indifferent to which tensor it is given, and fixes all of its sizes."""
    source = guard.originating_source
    may_be_aliased = config.skip_no_tensor_aliasing_guards_on_parameters and (
        type(tensor) is torch.nn.Parameter or is_from_unspecialized_builtin_nn_module_source(source)
    )
    layout = output.input_source_to_sizes_strides[source]
    is_static = all(type(each) is int for each in (*layout["size"], *layout["stride"]))
    return may_be_aliased and is_static and not guards.match_on_id_for_tensor(guard)


def guard_beside(other: Any, make_check: Callable[[Any], Callable[[Any], bool]]) -> Any:
    """A guard on the same object. `make_check` is given Dynamo's builder of guards."""

    def checklist(builder: Any, guard: Any) -> None:
        manager = builder.get_guard_manager(guard)
        manager.add_lambda_guard(make_check(builder), [f"checklist({guard.name})"], None)

    return other.originating_source.make_guard(checklist)


def is_order_guarded(builder: Any, table: dict[str, Any]) -> bool:
    return id(table) in builder.key_order_guarded_dict_ids


def expire_with(builder: Any, kind: type, name: str) -> None:
    """Drops the graph when the class is freed, since another may then take its address."""
    builder.id_ref(kind, name)
