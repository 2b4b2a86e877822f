"""Gives the tensors of one of transformers' caches the same symbols for their sizes.

Dynamo would make four symbols for each tensor, and work through the relations between hundreds of
them. Sharing one adds a guard that the sizes are equal, so a wrong guess costs only a new graph.
"""

import dataclasses
import re
from collections.abc import Callable
from typing import Any

from treadle._compile import internals, probes

_OF_A_CACHE = re.compile(r"(.*\.layers)\[\d+\](\.(?:keys|values)(\..*)|\.cumulative_length)")
_FIXED = (".size()[1]", ".size()[3]")  # The heads, and their size.
_POOLS = "treadle_cache_symbols"

_shapes_class = internals.find("fx.experimental.symbolic_shapes:ShapeEnv", None)
_kinds = internals.find(
    "fx.experimental.symbolic_shapes:DimDynamic", None, lambda kinds: kinds.STATIC and kinds.DUCK
)
_create = internals.find(
    "fx.experimental.symbolic_shapes:ShapeEnv.create_symbol",
    None,
    lambda create: (
        probes.takes("self", "val", "source", "dynamic_dim", "constraint_dim")(create)
        and isinstance((shapes := probes.fake_mode().shape_env).val_to_var, dict)
        and not dataclasses.replace(shapes.settings, duck_shape=False).duck_shape
    ),
)


def share_cache_sizes(applies: Callable[[], bool]) -> None:
    """Wherever `applies()`."""

    def create(shapes: Any, val: Any, source: Any, *rest: Any, **named: Any) -> Any:
        found = _OF_A_CACHE.fullmatch(source.name)
        given = dict(zip(("dynamic_dim", "constraint_dim"), rest, strict=False)) | named
        is_open = len(rest) <= 2 and given.get("dynamic_dim") not in (
            _kinds.STATIC,
            _kinds.UNBACKED,
        )
        if found is None or not is_open or not applies():
            return _create(shapes, val, source, *rest, **named)
        layers, attribute, part = found.groups()
        given.update(
            dynamic_dim=_kinds.STATIC if part in _FIXED else _kinds.DUCK, constraint_dim=None
        )
        # PyTorch's own sharing goes by value alone, and would tie a batch to a length.
        pool = vars(shapes).setdefault(_POOLS, {}).setdefault((layers, part or attribute), {})
        settings, symbols = shapes.settings, shapes.val_to_var
        shapes.settings, shapes.val_to_var = dataclasses.replace(settings, duck_shape=True), pool
        try:
            return _create(shapes, val, source, **given)
        finally:
            shapes.settings, shapes.val_to_var = settings, symbols

    if None not in (_shapes_class, _kinds, _create) and internals.can_tell_backend:
        _shapes_class.create_symbol = create
