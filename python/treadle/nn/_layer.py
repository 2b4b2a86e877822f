import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from treadle._bridge.frozen import can_freeze
from treadle._bridge.internals import weight_and_bias
from treadle._bridge.precision import result_type
from treadle._native import PackedConv, PackedLinear, PackedRnn

Packed = PackedConv | PackedLinear | PackedRnn


class Layer(nn.Module):
    """What all of Treadle's modules share.

    A stock module becomes one by a change of class alone, so there is no constructor, and the
    settings are plain values with defaults. The prefix keeps them clear of a subclass's names.
    """

    # A module is swapped only if these methods are still the stock ones.
    _treadle_methods: tuple[str, ...] = ("forward",)

    _treadle_freeze: bool = False
    _treadle_fast_math: bool | None = None
    _treadle_winograd: bool = True
    _treadle_quantize: str | None = None

    def _treadle_configure(
        self, *, freeze: bool, fast_math: bool | None, winograd: bool, quantize: str | None
    ) -> None:
        self._treadle_freeze = freeze
        self._treadle_fast_math = fast_math
        self._treadle_winograd = winograd
        self._treadle_quantize = quantize

    def _treadle_reset(self) -> None:
        for name in ("freeze", "fast_math", "winograd", "quantize"):
            vars(self).pop(f"_treadle_{name}", None)

    def _treadle_pack(self) -> Packed | None:
        """Packs the weights as the next call would. Raises Error if Treadle refuses them."""
        raise NotImplementedError


class WeightAndBiasLayer(Layer):
    def _treadle_pack(self) -> Packed | None:
        # Merely reading a parametrized weight can change state, as spectral norm's does.
        if parametrize.is_parametrized(self):
            return None
        weights = weight_and_bias(self)
        if can_freeze(weights) and (dtype := result_type(weights, None)) is not None:
            return self._treadle_pack_as(weights, dtype)
        return None

    def _treadle_pack_as(
        self, weights: tuple[Tensor, Tensor | None], dtype: torch.dtype
    ) -> Packed | None:
        raise NotImplementedError
