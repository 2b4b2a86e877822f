"""Fast CPU operators for deep learning.

`optimize` speeds up a PyTorch model in place, `report` tells by how much, `load` runs an ONNX file
without PyTorch, and `ops` works on NumPy and DLPack arrays.
"""

import importlib as _importlib
import importlib.util as _util
import typing as _typing

from treadle import _native
from treadle._model import Model, load
from treadle._runtime import cache_stats, clear_cache, isa, set_cache_limit

__version__ = _native.version()
__all__ = [
    "Model",
    "cache_stats",
    "clear_cache",
    "isa",
    "load",
    "nn",
    "ops",
    "optimize",
    "report",
    "restore",
    "set_cache_limit",
]

if _typing.TYPE_CHECKING:
    from treadle import nn, ops
    from treadle._report.entry import report
    from treadle._torch.optimize import optimize, restore
else:

    def __getattr__(name: str) -> object:
        """Imports each part, and PyTorch, only for the names that need it."""
        if name == "ops":
            return _importlib.import_module("treadle.ops")
        if name == "report":
            return _importlib.import_module("treadle._report.entry").report
        if name in __all__ and _util.find_spec("torch") is None:
            message = f'treadle.{name} needs PyTorch. Install it with: pip install "torch>=2.13"'
            raise ModuleNotFoundError(message, name="torch")
        if name == "nn":
            return _importlib.import_module("treadle.nn")
        if name in ("optimize", "restore"):
            return getattr(_importlib.import_module("treadle._torch.optimize"), name)
        raise AttributeError(f"module 'treadle' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
