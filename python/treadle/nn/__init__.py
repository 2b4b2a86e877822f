"""The modules that `treadle.optimize` swaps in. Each is a subclass of PyTorch's own."""

from treadle.nn._cells import GRUCell, LSTMCell, RNNCell
from treadle.nn._linear import Linear
from treadle.nn._rnn import GRU, LSTM, RNN

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "Linear", "RNNCell"]
