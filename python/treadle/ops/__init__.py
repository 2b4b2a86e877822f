"""Treadle's operators on NumPy and DLPack arrays, with no PyTorch.

Results are new NumPy arrays, unless `out` is given. Every call releases the GIL.
"""

from treadle._native import PackedConv, PackedLinear, PackedRnn
from treadle.ops._attention import attention, attention_backward
from treadle.ops._conv import conv, conv_backward, pack_conv
from treadle.ops._elementwise import elementwise, elementwise_backward
from treadle.ops._embedding import embedding, embedding_backward
from treadle.ops._linear import linear, linear_backward, pack_linear
from treadle.ops._matmul import matmul
from treadle.ops._norm import norm, norm_backward
from treadle.ops._pool import pool, pool_backward
from treadle.ops._rnn import pack_rnn, rnn, rnn_backward
from treadle.ops._softmax import softmax, softmax_backward

__all__ = [
    "PackedConv",
    "PackedLinear",
    "PackedRnn",
    "attention",
    "attention_backward",
    "conv",
    "conv_backward",
    "elementwise",
    "elementwise_backward",
    "embedding",
    "embedding_backward",
    "linear",
    "linear_backward",
    "matmul",
    "norm",
    "norm_backward",
    "pack_conv",
    "pack_linear",
    "pack_rnn",
    "pool",
    "pool_backward",
    "rnn",
    "rnn_backward",
    "softmax",
    "softmax_backward",
]
