"""The translation of each of PyTorch's operators. Importing a module registers its own."""

from treadle._compile.ops import (
    elementwise,
    gradients,
    images,
    indexing,
    integers,
    norms,
    products,
    shapes,
    transformer,
)

__all__ = [
    "elementwise",
    "gradients",
    "images",
    "indexing",
    "integers",
    "norms",
    "products",
    "shapes",
    "transformer",
]
