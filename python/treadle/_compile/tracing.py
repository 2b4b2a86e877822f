"""Changes to how Dynamo traces, which apply to this backend alone."""

import functools
from typing import Any

from treadle._compile import internals, patches
from treadle._compile.fake_results import keep_eager_strides
from treadle._compile.kv_cache_sizes import share_cache_sizes
from treadle._compile.notice import Notice
from treadle._compile.options import Options
from treadle._compile.size_arithmetic import keep_size_arithmetic_exact


def options_of(tracer: Any) -> Options | None:
    """None if the trace is for another backend, or for export."""
    backend, options = internals.backend_of(tracer)
    return Options.parse(options) if _is_our_backend(backend) else None


@functools.cache
def adjust_tracing() -> None:
    _keep_image_sizes_free()
    share_cache_sizes(_is_tracing_for_treadle)
    patches.accept_unlisted_modules(lambda tracer: options_of(tracer) is not None)
    keep_size_arithmetic_exact(_is_tracing_for_treadle)
    keep_eager_strides(_is_tracing_for_treadle)
    patches.guard_lookups(_is_tracing_for_treadle)
    patches.remember_size_arithmetic(_is_tracing_for_treadle)
    patches.skip_unread_log_lines(_is_tracing_for_treadle)
    patches.call_while_tracing(Notice(_is_tracing_for_treadle).tick)
    patches.tell_backend_when_precompiling(_is_our_backend)


def _is_tracing_for_treadle() -> bool:
    if internals.precompiling_backend.get() is not None:
        return True
    tracer = internals.current_tracer()
    return tracer is not None and _is_our_backend(internals.backend_of(tracer)[0])


def _is_our_backend(backend: object) -> bool:
    return getattr(backend, "__module__", None) == f"{__package__}.backend"


def _keep_image_sizes_free() -> None:
    """PyTorch picks a kernel for each convolution by its size, and Dynamo guards on each pick.

    A graph depends on the pick only through the memory format of a 3D convolution.
    """
    patches.pick_conv_kernels_unguarded(
        lambda tracer, weight: weight.dim() < 5 and options_of(tracer) is not None
    )
