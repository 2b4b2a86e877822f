"""`report`. It imports PyTorch only for a PyTorch model."""

import importlib.util
import os
from collections.abc import Callable, Mapping
from typing import Any, Literal, overload

import numpy as np

from treadle._report.data import Report
from treadle._report.file_data import FileReport
from treadle._report.onnx_file import file_report


@overload
def report(
    fn: str | os.PathLike[str],
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    fast_math: bool | None = None,
    quantize: Literal["int8", "int4"] | None = None,
) -> FileReport: ...
@overload
def report(
    fn: Callable[..., Any],
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    freeze: bool = False,
    fast_math: bool | None = None,
    winograd: bool = True,
    quantize: Literal["int8", "int4"] | None = None,
    compile: bool = True,
) -> Report: ...
def report(
    fn: Callable[..., Any] | str | os.PathLike[str],
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    freeze: bool = False,
    fast_math: bool | None = None,
    winograd: bool = True,
    quantize: Literal["int8", "int4"] | None = None,
    compile: bool = True,
) -> Report | FileReport:
    """Measures what `optimize` with these keywords does for the inference `fn(*args, **kwargs)`.

    It runs copies of the model, in eval mode and without gradients. The result prints as tables.
    With `quantize`, it also calls the model with one layer quantised at a time, for up to about
    ten seconds, to find those that add most to the error.

    For an ONNX file, it measures `load` with `quantize` and `fast_math`, against ONNX Runtime if
    that is installed. Inputs that are not given are made up.

    Args:
        fn: A model, a method of one, such as `model.encode`, or the path of an ONNX file.
        args: The positional arguments, or one tensor.
        kwargs: The keyword arguments.
    """
    if isinstance(fn, str | os.PathLike):
        if not (winograd and compile):
            raise ValueError("winograd=False and compile=False do not apply to an ONNX file")
        arrays = args if isinstance(args, tuple | list) else (np.asarray(args),)
        return file_report(fn, arrays, kwargs or {}, quantize=quantize, fast_math=bool(fast_math))
    if importlib.util.find_spec("torch") is None:
        message = 'fn is no path, so it needs PyTorch. Install it with: pip install "torch>=2.13"'
        raise ModuleNotFoundError(message, name="torch")
    from treadle._report.torch_model import module_report

    return module_report(
        fn,
        args,
        kwargs,
        freeze=freeze,
        fast_math=fast_math,
        winograd=winograd,
        quantize=quantize,
        compile=compile,
    )
