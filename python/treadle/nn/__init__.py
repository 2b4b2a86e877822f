"""The modules that `treadle.optimize` swaps in. Each is a subclass of PyTorch's own."""

import torch as _torch

from treadle.nn import _stock
from treadle.nn._cells import GRUCell, LSTMCell, RNNCell
from treadle.nn._conv import (
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    ConvTranspose3d,
)
from treadle.nn._linear import Linear
from treadle.nn._rnn import GRU, LSTM, RNN

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "GRUCell",
    "LSTMCell",
    "Linear",
    "RNNCell",
]

_stock.stock_classes.update({globals()[name]: getattr(_torch.nn, name) for name in __all__})
