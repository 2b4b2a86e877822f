"""Makes each stock recurrent layer one `treadle::rnn` node, for this backend alone.

Dynamo refuses these layers, or else unrolls them and guards on their length before any backend
runs. So where it would trace a stock `forward`, it traces that of `treadle.nn` instead.
"""

import functools
from typing import Any

from torch import nn

from treadle._bridge.dynamo import admit_to_dynamo
from treadle._compile import patches
from treadle._compile.tracing import options_of
from treadle.nn._rnn import LSTM

_STOCK_FORWARDS = {stock.forward.__code__ for stock in (nn.LSTM, nn.GRU, nn.RNN)}


class _AsTreadleLayer:
    """Lends the methods of Treadle's layers to a stock one, whose class is not ours to change."""

    forward: Any = LSTM.forward
    _treadle_weights = LSTM._treadle_weights
    _treadle_run = LSTM._treadle_run
    _treadle_run_packed = LSTM._treadle_run_packed
    _treadle_one_step = False

    def __init__(
        self, layer: nn.RNNBase, freeze: bool, fast_math: bool | None, quantize: str | None
    ) -> None:
        self._layer = layer
        self._treadle_freeze = freeze
        self._treadle_fast_math = fast_math
        self._treadle_quantize = quantize

    def __getattr__(self, name: str) -> Any:
        return getattr(self._layer, name)

    def _treadle_stock_forward(self, input: Any, state: Any) -> None:
        # Dynamo gives up on the call that it was inlining, and the stock layer runs as it is.
        patches.graph_break("Treadle's recurrent layers do not take these arguments")


def _forward(
    freeze: bool,
    fast_math: bool | None,
    quantize: str | None,
    layer: nn.RNNBase,
    input: Any,
    hx: Any = None,
) -> Any:
    return _AsTreadleLayer(layer, freeze, fast_math, quantize).forward(input, hx)


@functools.cache
def keep_recurrent_layers_whole() -> None:
    def admits(tracer: Any, module: object) -> bool:
        return isinstance(module, nn.RNNBase) and options_of(tracer) is not None

    def substitute(tracer: Any) -> tuple[Any, ...] | None:
        options = options_of(tracer)
        if options is None:
            return None
        return (_forward, options.freeze, options.fast_math, options.quantize)

    if patches.substitute_when_inlining(_STOCK_FORWARDS, substitute):
        admit_to_dynamo(admits)
