"""The private names with which Dynamo's guards are taken apart and built again.

What a guard means cannot be probed, so this is imported only on `TESTED_RELEASES`. Whatever fails
here is a miss.
"""

import contextlib
import functools
from collections.abc import Sequence
from types import CodeType
from typing import Any, NamedTuple

import torch
from torch._dynamo import guards as dynamo
from torch._dynamo.output_graph import OutputGraphCommon, OutputGraphGuardsState
from torch._guards import Guard
from torch.fx.experimental.symbolic_shapes import _ShapeGuardsHelper

_GlobalState: Any = torch._C._dynamo.guards.GlobalStateGuard


class StoredGuard(NamedTuple):
    source: Any
    kind: str
    keywords: dict[str, Any]

    @property
    def name(self) -> str:
        return str(self.source.name)

    def rebuilt(self) -> Guard:
        create = getattr(dynamo.GuardBuilder, self.kind)
        keywords = self.keywords
        return Guard(self.source, functools.partial(create, **keywords) if keywords else create)


class Assumptions(NamedTuple):
    """All that Dynamo builds a graph's checks from, but for the call."""

    guards: list[StoredGuard]
    layouts: dict[Any, Any]  # The sizes and strides of tensors, with None for those that vary.
    on_sizes: list[str]
    on_aliases: list[Any]
    ordered: list[Any]  # The dictionaries whose order matters.
    unguarded: list[Any]  # The sources of functions that the trace read, and took on trust.


def assumptions_of(output: Any, entries: Sequence[Any], values: "Values") -> Assumptions:
    """From Dynamo's `output` graph, and what it gives to a filter of guards."""
    guards, layouts, on_sizes = [], {}, []
    for entry in entries:
        guard, kind = entry.orig_guard, entry.guard_type
        keywords = dict(getattr(guard.create_fn, "keywords", {}))
        if kind == "TENSOR_MATCH":
            keywords.pop("value", None)
            if dynamo.match_on_id_for_tensor(guard):
                kind = "ID_MATCH"
            else:
                layout = output.input_source_to_sizes_strides[guard.originating_source]
                layouts[guard.originating_source] = {
                    part: dynamo.convert_to_concrete_values(layout[part])
                    for part in ("size", "stride")
                }
        elif kind == "SHAPE_ENV":
            on_sizes = list(guard.code_list or ())
        guards.append(StoredGuard(guard.originating_source, kind, keywords))
    on_aliases, ordered = list(output.aotautograd_guards), list(output.guard_on_key_order)
    guarded = {guard.source for guard in guards}
    read = (source for source in output.current_tracer.traced_sources if source not in guarded)
    unguarded = [source for source in read if _is_function(source, values)]
    return Assumptions(guards, layouts, on_sizes, on_aliases, ordered, unguarded)


def _is_function(source: Any, values: "Values") -> bool:
    with contextlib.suppress(Exception):  # Some stand for what only the trace had.
        return callable(value := values.of(source)) and not isinstance(value, torch.nn.Module)
    return False


def operator_name(value: object) -> str | None:
    is_operator = isinstance(value, torch._ops.OperatorBase | torch._ops.OpOverloadPacket)
    return str(value) if is_operator else None


def traced_names(output: Any) -> set[str]:
    """The globals and attributes that the traced functions mention, also as for `getattr`."""
    codes = set(output.tracing_context.traced_code)
    words = (word for code in codes for word in (*code.co_names, *code.co_consts))
    return {word for word in words if type(word) is str and word.isidentifier()}


def global_state() -> object | None:
    """What a trace takes from its thread and process. None under a mode, which may do anything."""
    if torch._C._len_torch_function_stack():
        return None
    group = torch.distributed
    is_grouped = group.is_available() and group.is_initialized()
    return (
        _GlobalState().__getstate__(),
        torch.is_inference_mode_enabled(),
        is_grouped and (group.get_rank(), group.get_world_size()),
        torch._C._get_mkldnn_enabled(),
        torch._C._get_flash_sdp_enabled(),
        torch._C._get_math_sdp_enabled(),
    )


def dispatch_keys(tensor: torch.Tensor) -> int:
    return int(torch._C._dispatch_keys(tensor).raw_repr())


class Values:
    """What the sources of guards stand for, in one call."""

    def __init__(self, given: dict[str, Any], scope: dict[str, Any]) -> None:
        self.given, self.scope = given, scope
        self._names = {"L": given, "G": scope}, dict(dynamo._get_closure_vars())
        self._known: dict[Any, Any] = {}

    def of(self, source: Any) -> Any:
        return source.get_value(*self._names, self._known)

    def get(self, guard: Guard) -> Any:
        """As Dynamo's builder of guards has it."""
        return self.of(guard.originating_source)

    def for_filter(self, guards: Sequence[StoredGuard]) -> list[Any]:
        builder: Any = self
        return [dynamo.make_guard_filter_entry(guard.rebuilt(), builder) for guard in guards]


class Checks(dynamo.CheckFunctionManager):
    """Dynamo's native checks that a call is like the one in `values`."""

    is_valid = True

    def __init__(self, code: CodeType, assumed: Assumptions, values: Values) -> None:
        guards: Any = [guard.rebuilt() for guard in assumed.guards]
        state = OutputGraphGuardsState(
            local_scope=values.given,
            global_scope=values.scope,
            torch_function_mode_stack=[],
            guard_on_key_order=set(assumed.ordered),
            input_source_to_sizes_strides=assumed.layouts,
            dual_level=-1,
            functorch_layers=[],
            current_device=None,
            global_state_guard=_GlobalState(),
            _guards=guards,
            _aotautograd_guards=assumed.on_aliases,
            skip_guards_check=True,
        )
        on_sizes = _ShapeGuardsHelper(assumed.on_sizes)
        parts = dynamo.ShapeCodeParts(on_sizes, on_sizes, None, True, [])
        super().__init__(code, OutputGraphCommon(state), shape_code_parts=parts)
        self._root = self.guard_manager.root

    def invalidate(self, obj_str: str) -> None:
        """An object has died, and another could get its address."""
        self.is_valid = False

    def check(self, given: dict[str, Any]) -> bool:
        return self.is_valid and bool(self._root.check(given))
