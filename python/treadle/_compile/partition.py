"""One of Treadle's stages. Its nodes are translated again for each choice of math."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node

from treadle import _native
from treadle._bridge import frozen
from treadle._bridge.internals import empty_strided, share_lazily
from treadle._bridge.moving import align_storage
from treadle._bridge.precision import MATHS
from treadle._compile.builder import Builder
from treadle._compile.kv_cache import KvCache
from treadle._compile.layouts import channels_last_strides
from treadle._compile.schedule import Stage
from treadle._compile.translation import Translations
from treadle._native import Math


def _registry_mode(math: Math, key: bytes, quantizes: bool) -> tuple[object, ...]:
    dtype = next((dtype for dtype in MATHS if MATHS[dtype] is math), torch.float32)
    return math, dtype, key, quantizes


class UnwatchedError(Exception):
    """A frozen weight cannot be kept packed for now, since a write to it could go unseen."""


def _packed(*request: Any) -> object:
    if (packed := frozen.packed(*request)) is None:
        raise UnwatchedError
    return packed


_MAKERS = _native.TensorMakers(empty_strided, share_lazily)
_HOST = _native.Host(frozen.entries, _registry_mode, _packed, align_storage, _MAKERS)


class Partition:
    """Its arguments are `inputs`, then `symbols`."""

    def __init__(
        self,
        stage: Stage,
        translations: Translations,
        caches: Mapping[Node, KvCache],
        channels_last: Collection[Node],
    ) -> None:
        """The results in `channels_last` get that layout, and the others their traced strides."""
        self._caches = caches
        self._translations = translations
        self._channels_last = channels_last
        self.nodes = _with_free_nodes(stage.nodes, translations)
        self.results = stage.results
        done = [translations.done[node] for node in self.nodes]
        made = set(self.nodes)
        operands = (operand for each in done for operand in each.inputs.items())
        self.inputs = {node: value for node, value in operands if node not in made}
        # If PyTorch has to run these nodes, it may need any symbol.
        read = (symbol for each in done for symbol in each.symbols)
        self.symbols = list(dict.fromkeys((*read, *translations.symbols)))
        self.math_requests = list(
            dict.fromkeys(request for each in done for request in each.math_requests)
        )
        self.kinds = {kind for each in done for kind in each.kinds}

    def program(self, maths: Sequence[Math], *, packs: bool = True) -> _native.Program:
        """`maths` answer `math_requests`. Raises Error if an operator refuses its spec."""
        translations = self._translations
        chosen = dict(zip(self.math_requests, maths, strict=True))
        b = Builder(translations.options, translations.symbols, chosen.__getitem__)
        for symbol in self.symbols:
            b.number_of(symbol)
        for node, value in self.inputs.items():
            b.add_input(node, value, packs and node in translations.frozen)
        for node in self.nodes:
            translations.done[node].build(b)
        results = [translations.done[node] for node in self.results]
        return _native.Program(
            b.native,
            [b.tensors[node] for node in self.results],
            [self._strides(b, node) for node in self.results],
            tuple(result.result.dtype for result in results),
            [node in translations.model_tensors for node in self.inputs],
            [self._continuation(node) for node in self.results],
            _HOST,
        )

    def _strides(self, b: Builder, node: Node) -> list[int]:
        done = self._translations.done[node]
        if node in self._channels_last:
            return [b.size(stride) for stride in channels_last_strides(done.result.shape)]
        return [b.number_of(stride) for stride in done.strides]

    def _continuation(self, node: Node) -> tuple[int | None, bool] | None:
        if node not in self._caches:
            return None
        past, grows = self._caches[node]
        return None if past is None else list(self.inputs).index(past), grows


def _with_free_nodes(nodes: Sequence[Node], translations: Translations) -> list[Node]:
    """Each node comes after the views and constants that it needs."""
    ordered: dict[Node, None] = {}

    def visit(node: Node) -> None:
        for source in translations.done[node].inputs:
            translation = translations.done.get(source)
            if translation is not None and translation.is_free and source not in ordered:
                visit(source)
        ordered[node] = None

    for node in nodes:
        visit(node)
    return list(ordered)
