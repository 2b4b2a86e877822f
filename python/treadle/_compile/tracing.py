"""Changes to how Dynamo traces, which apply to this backend alone."""

import functools
from typing import Any

from treadle._compile import internals
from treadle._compile.options import Options


def options_of(tracer: Any) -> Options | None:
    """None if the trace is for another backend, or for export."""
    backend, options = internals.backend_of(tracer)
    is_ours = getattr(backend, "__module__", None) == f"{__package__}.backend"
    return Options.parse(options) if is_ours else None


@functools.cache
def keep_image_sizes_free() -> None:
    """PyTorch picks a kernel for each convolution by its size, and Dynamo guards on each pick.

    A graph depends on the pick only through the memory format of a 3D convolution.
    """
    internals.pick_conv_kernels_unguarded(
        lambda tracer, weight: weight.dim() < 5 and options_of(tracer) is not None
    )
