"""Treadle's operators on NumPy and DLPack arrays of float32 or bfloat16, with no PyTorch.

Results are new NumPy arrays, unless `out` is given. Every call releases the GIL.
"""

from treadle._native import PackedLinear
from treadle.ops._linear import linear, linear_backward, pack_linear
from treadle.ops._matmul import matmul

__all__ = ["PackedLinear", "linear", "linear_backward", "matmul", "pack_linear"]
