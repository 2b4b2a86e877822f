"""The parts of the package that need PyTorch. Importing any of them registers the ops."""

from treadle._torch import conv, linear, matmul, rnn

__all__ = ["conv", "linear", "matmul", "rnn"]
