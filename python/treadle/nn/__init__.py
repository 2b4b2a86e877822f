"""The modules that `treadle.optimize` swaps in. Each is a subclass of PyTorch's own."""

from treadle.nn._linear import Linear

__all__ = ["Linear"]
