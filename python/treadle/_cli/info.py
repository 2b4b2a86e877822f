"""`treadle info`. It reads other packages' versions without importing them."""

import ctypes
import importlib.metadata
import os
import platform

import treadle
from treadle import _native
from treadle._bench import machine

_CAP = "TREADLE_MAX_ISA"


def run() -> None:
    cap = f" ({_CAP}={os.environ[_CAP]})" if os.environ.get(_CAP) else ""
    facts = {
        "Treadle": treadle.__version__,
        "CPU": machine.cpu(),
        "Kernels in use": treadle.isa() + cap,
        "Kernels available": ", ".join(_native.available_isas()),
        "Threads": _threads(),
        "Python": platform.python_version(),
        "NumPy": _version("numpy"),
        "PyTorch": _version("torch"),
    }
    for name, fact in facts.items():
        print(f"{name:<19}{fact}")


def _threads() -> int:
    """As the extension's own OpenMP runtime counts them. Treadle's pool takes every CPU."""
    count = getattr(ctypes.CDLL(_native.__file__), "omp_get_max_threads", None)
    return int(count()) if count else len(os.sched_getaffinity(0))


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"
