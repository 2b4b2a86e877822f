"""Between PyTorch's tensors and the extension. Importing any part of it registers the ops."""

from treadle._bridge import conv, linear, matmul, rnn

__all__ = ["conv", "linear", "matmul", "rnn"]
