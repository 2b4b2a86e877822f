"""`treadle info`. It reads other packages' versions without importing them."""

import ctypes
import importlib.metadata
import os
import platform
import subprocess
import sys

import treadle
from treadle import _native
from treadle._bench import machine

_CAP = "TREADLE_MAX_ISA"
_KERNELS = ("portable", "avx2", "avx512", "avx512_bf16"), ("portable", "neon", "neon_bf16")
"""Of each architecture. A CPU that runs one runs all before it."""


def run() -> None:
    cap = f" ({_CAP}={os.environ[_CAP]})" if os.environ.get(_CAP) else ""
    facts = {
        "Treadle": treadle.__version__,
        "CPU": machine.cpu(),
        "Kernels in use": treadle.isa() + cap,
        "Kernels available": ", ".join(_available_kernels()),
        "Threads": _threads(),
        "Python": platform.python_version(),
        "NumPy": _version("numpy"),
        "PyTorch": _version("torch"),
    }
    for name, fact in facts.items():
        print(f"{name:<19}{fact}")


def _available_kernels() -> tuple[str, ...]:
    best = treadle.isa()
    if os.environ.get(_CAP):
        # A process chooses its kernels once, so only another can tell what the cap hides.
        command = [sys.executable, "-P", "-c", "import treadle; print(treadle.isa())"]
        best = subprocess.check_output(command, env={**os.environ, _CAP: ""}, text=True).strip()
    return next(names[: names.index(best) + 1] for names in _KERNELS if best in names)


def _threads() -> int:
    """As the extension's own OpenMP runtime counts them. Treadle's pool takes every CPU."""
    count = getattr(ctypes.CDLL(_native.__file__), "omp_get_max_threads", None)
    return int(count()) if count else len(os.sched_getaffinity(0))


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"
