"""The libraries that bench/native builds, and their jobs."""

import ctypes
import functools
import weakref
from typing import Literal, get_args

from bench import preload
from treadle._bench.errors import BenchError, CannotRunError
from treadle._bench.timing import Loop

Precision = Literal["f32", "bf16", "fast-math", "int8", "integers"]
PRECISIONS = get_args(Precision)


@functools.cache
def treadle() -> ctypes.CDLL:
    path = preload.BUILD / "libbench_treadle.so"
    if not path.exists():
        raise BenchError(f"{path} is not built; run `make bench`")
    library = ctypes.CDLL(str(path))
    for text_function in (library.bench_isa, library.bench_job_error, library.bench_job_detail):
        text_function.restype = ctypes.c_char_p
    library.bench_job_run.restype = ctypes.c_bool
    library.bench_peak_flops.restype = ctypes.c_double
    return library


def onednn() -> ctypes.CDLL:
    library = preload.onednn()
    assert library is not None  # A rival that is missing is never set up.
    return library


def isa() -> str:
    return str(treadle().bench_isa().decode())


class Job:
    """A call that is set up in C++. It keeps its arguments alive."""

    def __init__(self, library: ctypes.CDLL, maker: str, *arguments: object) -> None:
        make = library[maker]
        make.restype = ctypes.c_void_p
        self._arguments = arguments
        self._handle = ctypes.c_void_p(make(*arguments))
        weakref.finalize(self, treadle().bench_job_free, self._handle)
        self._raise_error()
        self.detail = str(treadle().bench_job_detail(self._handle).decode())

    def run(self, calls: int) -> None:
        if not treadle().bench_job_run(self._handle, ctypes.c_int64(calls)):
            self._raise_error()

    def deliver(self) -> None:
        """Copies the results that it keeps in layouts of its own into the tensors it was given."""
        treadle().bench_job_deliver(self._handle)

    @property
    def loop(self) -> Loop:
        return Loop(self.run)

    def _raise_error(self) -> None:
        if error := treadle().bench_job_error(self._handle):
            raise CannotRunError(error.decode())
