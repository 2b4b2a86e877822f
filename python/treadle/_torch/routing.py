"""Decides who runs a call: the extension, the registered op, or PyTorch's own operators.

Plain eager calls go straight to the extension, because the dispatcher would cost more than a small
layer does. The op is for whatever watches the dispatcher: compilers, exporters, tracers and modes.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, is_autocast_enabled
from torch.compiler import is_compiling

from treadle._native import Error
from treadle._torch.internals import in_dispatch_mode, in_function_mode, in_jit_trace, in_transform
from treadle._torch.precision import DATA_TYPES, result_type

Tensors = tuple[Tensor | None, ...]

_library = torch.library.Library("treadle", "DEF")


class Operator:
    """Registers `torch.ops.treadle.<name>`, and routes calls to it or around it.

    The arguments of an operator are its tensors, then `ScalarType? dtype`, then its options.

    Args:
        schema: The op's name and signature.
        kernel: Runs Treadle, in a `dtype` that is not None. Raises Error if it cannot.
        reference: The same in PyTorch's own operators, for any tensors. It is the fallback, the
            source of errors for bad arguments, and the fake kernel. It has the schema's defaults.
        save: Keeps what `backward` needs, as `setup_context` does.
        backward: The gradient formula. Without one, `reference` is differentiated.
    """

    def __init__(
        self,
        schema: str,
        kernel: Callable[..., Any],
        reference: Callable[..., Any],
        *,
        save: Callable[..., None] | None = None,
        backward: Callable[..., Any] | None = None,
    ) -> None:
        name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
        self._op = getattr(torch.ops.treadle, name).default
        self._kernel = kernel
        self._reference = reference
        parameters = inspect.signature(reference).parameters
        self._defaults = [parameter.default for parameter in parameters.values()]
        self._dtype_at = list(parameters).index("dtype")
        self._apply = None
        _library.impl(name, self._run_op, "CompositeExplicitAutograd")
        _library.impl(name, self._run_op_under_autocast, "AutocastCPU")
        torch.library.register_fake(self._op, self._run_fake_op, lib=_library)
        if save is not None and backward is not None:
            torch.library.register_autograd(self._op, backward, setup_context=save, lib=_library)
            self._apply = _autograd_function(name, kernel, save, backward).apply

    def run(self, tensors: Tensors, dtype: torch.dtype | None, *options: Any) -> Any:
        """With `dtype=None`, the tensors and autocast decide the type, as they do in PyTorch."""
        chosen = result_type(tensors, dtype)
        if chosen is not None and not in_transform():
            needs_gradient = torch.is_grad_enabled() and any_requires_grad(tensors)
            kernel = self._apply if needs_gradient else self._kernel
            if kernel is None:
                pass
            elif _is_watched():
                if all(map(_is_dense_on_cpu, tensors)):
                    return self._op(*tensors, chosen, *options)
            else:
                try:
                    return kernel(*tensors, chosen, *options)
                except Error:
                    pass
        return self._reference(*tensors, dtype, *options)

    def _split(self, arguments: tuple[Any, ...]) -> tuple[Tensors, Any, tuple[Any, ...]]:
        """Tensors, dtype and options, with the defaults that the dispatcher leaves out."""
        values = (*arguments, *self._defaults[len(arguments) :])
        return values[: self._dtype_at], values[self._dtype_at], values[self._dtype_at + 1 :]

    def _run_op(self, *arguments: Any) -> Any:
        tensors, dtype, options = self._split(arguments)
        if (chosen := result_type(tensors, dtype)) is not None:
            with contextlib.suppress(Error):
                return self._kernel(*tensors, chosen, *options)
        return self._run_fake_op(*arguments)

    def _run_fake_op(self, *arguments: Any) -> Any:
        # A graph relies on the strides of an op's results, whoever computes them.
        result = self._reference(*arguments)
        if isinstance(result, Tensor):
            return result.contiguous()
        return [tensor.contiguous() for tensor in result]

    def _run_op_under_autocast(self, *arguments: Any) -> Any:
        """Names the type rather than casts, so that a frozen weight is still recognised."""
        tensors, dtype, options = self._split(arguments)
        if (chosen := result_type(tensors, dtype)) is None:
            return self._reference(*arguments)
        with torch.autocast("cpu", enabled=False):
            return self._op(*tensors, chosen, *options)


def plain_inference_type(input: Tensor, weight: Tensor) -> torch.dtype | None:
    """The type of a call that `Operator.run` would hand straight to the extension, with no cast
    and no gradient for the input. Otherwise None.

    A frozen layer that asks this saves a third of the time of a tiny call.
    """
    if _is_watched() or type(input) is not Tensor or input.requires_grad or not input.is_cpu:
        return None
    dtype = input.dtype
    if dtype is not weight.dtype or dtype not in DATA_TYPES:
        return None
    return None if is_autocast_enabled("cpu") or in_transform() else dtype


def _is_watched() -> object:
    return is_compiling() or in_dispatch_mode() or in_function_mode() or in_jit_trace()


def any_requires_grad(tensors: Tensors) -> bool:
    for tensor in tensors:  # noqa: SIM110 - A generator would take three times as long.
        if tensor is not None and tensor.requires_grad:
            return True
    return False


def allocator(like: Tensor, dtype: torch.dtype) -> Callable[..., Tensor]:
    """A function that makes a result from its sizes."""
    return like.new_empty if like.dtype is dtype else functools.partial(like.new_empty, dtype=dtype)


def _is_dense_on_cpu(tensor: Tensor | None) -> bool:
    if tensor is None:
        return True
    return tensor.device.type == "cpu" and tensor.layout is torch.strided and not tensor.is_nested


def _autograd_function(
    name: str, kernel: Callable[..., Any], save: Callable[..., None], backward: Callable[..., Any]
) -> Any:
    # With a separate `setup_context`, `apply` would inspect a signature on every call.
    def forward(context: Any, *arguments: Any) -> Any:
        output = kernel(*arguments)
        save(context, arguments, output)
        return output

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type(f"Treadle{name.title()}", (torch.autograd.Function,), methods)
