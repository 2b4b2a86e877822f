"""What recurrent layers and cells share. Whatever Treadle declines goes to the stock `forward`,
which is also the source of errors for bad arguments."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling, is_exporting
from torch.fx import Proxy
from torch.nn.utils import parametrize

from treadle._bridge import frozen
from treadle._bridge.internals import in_jit_trace
from treadle._bridge.precision import choose_math, result_type
from treadle._bridge.rnn import packed_weights, rnns
from treadle._bridge.rnn_form import Layout, state_shapes
from treadle._bridge.routing import any_requires_grad, is_intercepted
from treadle.nn._layer import Layer, Packed
from treadle.nn._stock import stock_twin

# The input, the hidden state and the cell state.
Inputs = tuple[Tensor, Any, Any]


def split_state(input: Any, state: Any, kind: str) -> Inputs | None:
    """None if an LSTM's state is not a pair."""
    if state is None or kind != "lstm":
        return input, state, None
    if isinstance(state, tuple | list) and len(state) == 2:
        hidden, cell = state
        if hidden is not None and cell is not None:
            return input, hidden, cell
    return None


class Recurrent(Layer):
    _treadle_one_step: bool

    def _treadle_weights(self) -> tuple[tuple[Tensor, ...], Layout]:
        raise NotImplementedError

    def _treadle_pack(self) -> Packed | None:
        # Merely reading a parametrized weight can change state, as spectral norm's does.
        if parametrize.is_parametrized(self):
            return None
        weights, layout = self._treadle_weights()
        if frozen.can_freeze(weights) and (dtype := result_type(weights, None)) is not None:
            math = choose_math(dtype, self._treadle_fast_math, "rnn", self._treadle_quantize)
            return packed_weights(weights, math, dtype, layout, self._treadle_quantize)
        return None

    def _treadle_run(
        self,
        inputs: Inputs,
        weights: tuple[Tensor, ...],
        layout: Layout,
        batch_sizes: Tensor | None = None,
        dropout: float = 0.0,
    ) -> list[Tensor] | None:
        """The results of `treadle::rnn`, or None if the call is PyTorch's."""
        freeze, fast_math = self._treadle_freeze, self._treadle_fast_math
        one_step = self._treadle_one_step
        tensors = (*inputs, *weights)
        dtype = result_type(tensors, None)
        if dtype is None or any(weight is None for weight in weights):
            return None
        keep = torch.is_grad_enabled() and any_requires_grad(tensors)
        if is_intercepted():
            traced = not is_compiling() and in_jit_trace()
            # The extension checks shapes, but a graph has no way back to the stock `forward`.
            if not traced and not _fit(inputs, weights, layout, one_step, batch_sizes):
                return None
            # A saved graph mostly serves inference, so its backward pass starts afresh.
            keep = keep and not traced and not is_exporting()
        seed = torch.randint(2**62, (), device="cpu") if dropout else None
        types = _result_types(inputs, dtype, layout, one_step or batch_sizes is not None)
        results: list[Tensor] | None = rnns[self._treadle_quantize].try_run(
            (*inputs, list(weights)),
            dtype,
            freeze and frozen.can_freeze(weights),
            keep,
            *(batch_sizes, seed, dropout, *layout, one_step, *types, fast_math),
        )
        return results

    def _treadle_stock_forward(self, input: Any, state: Any) -> Any:
        # `torch.fx` cannot trace the stock `forward`, and keeps only PyTorch's own modules whole.
        if isinstance(input, Proxy):
            tracer: Any = input.tracer
            return tracer.create_proxy(
                "call_module", tracer.path_of_module(self), (input, state), {}
            )
        return super().forward(input, state)

    def __prepare_scriptable__(self) -> torch.nn.Module:
        """TorchScript gets a stock module that shares this one's parameters."""
        return stock_twin(self)


def _fit(
    inputs: Inputs,
    weights: tuple[Tensor, ...],
    layout: Layout,
    one_step: bool,
    batch_sizes: Tensor | None,
) -> bool:
    input, hidden, cell = inputs
    if input.shape[-1] != weights[0].shape[1]:
        return False
    if hidden is None or batch_sizes is not None:
        return True
    shapes = state_shapes(input, weights, layout[1], one_step)
    return bool(hidden.shape == shapes[0] and (cell is None or cell.shape == shapes[1]))


def _result_types(
    inputs: Inputs, dtype: torch.dtype, layout: Layout, stepwise: bool
) -> tuple[torch.dtype, torch.dtype]:
    """Of the output and of the cell state, as PyTorch gives them under autocast.

    A value that it mixes with the old state is promoted with that state's type. The fused LSTM is
    an exception. It has no projection, does not go `stepwise`, and takes no other narrow type.
    """
    input, hidden, cell = inputs
    kind, group_size, _ = layout
    carried = (input if hidden is None else hidden if cell is None else cell).dtype
    if carried is dtype or kind in ("tanh", "relu"):
        return dtype, dtype
    promoted = torch.promote_types(carried, dtype)
    if group_size % 2:
        return dtype, promoted
    is_fused = kind == "lstm" and not stepwise and input.dtype in (dtype, torch.float32)
    return (dtype, dtype) if is_fused else (promoted, promoted)
