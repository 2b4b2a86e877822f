"""Loads oneDNN, and imports nothing that needs the C++ runtime."""

import ctypes
import functools
from pathlib import Path

BUILD = Path(__file__).parent.parent / "build" / "bench" / "bench" / "native"


@functools.cache
def onednn() -> ctypes.CDLL | None:
    """Call it before Treadle, NumPy or PyTorch is imported.

    conda's oneDNN needs conda's C++ runtime, and a process keeps the first library of a name that
    it loads. For the same reason, all the contenders then share one OpenMP runtime.
    """
    path = BUILD / "libbench_onednn.so"
    if not path.exists():
        return None
    library = ctypes.CDLL(str(path))
    library.bench_onednn_version.restype = ctypes.c_char_p
    return library
