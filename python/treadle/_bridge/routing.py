"""Decides who runs a call: the extension, the registered op, or PyTorch's own operators.

Plain eager calls go straight to the extension, because the dispatcher would cost more than a small
layer does. The op is for whatever intercepts operators: compilers, exporters, tracers and modes.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling, is_dynamo_compiling

from treadle._bridge.internals import (
    empty_strided,
    in_any_autocast,
    in_dispatch_mode,
    in_function_mode,
    in_jit_trace,
    in_transform,
)
from treadle._bridge.onnx_export import in_onnx_export
from treadle._bridge.precision import DATA_TYPES, result_type
from treadle._native import Allocator, Error

Tensors = tuple[Tensor | None, ...]

# For each type of result, a function that makes one from its sizes.
ALLOCATORS = {dtype: Allocator(empty_strided, dtype) for dtype in (*DATA_TYPES, torch.uint8)}

# The tensors that the dispatcher or autograd holds for the kernel that is running.
dispatched: ContextVar[Tensors] = ContextVar("dispatched", default=())

_library = torch.library.Library("treadle", "DEF")


class Operator:
    """Registers `torch.ops.treadle.<name>`, and routes calls to it or around it.

    The arguments of an operator are its tensors, then `ScalarType? dtype`, then its options. The
    last of the tensors may be a `Tensor[]`. Tensors that have no gradient count as options.

    Args:
        schema: The op's name and signature.
        kernel: Runs Treadle, in a `dtype` that is not None. Raises Error if it cannot.
        reference: The same in PyTorch's own operators, for any tensors. It is the fallback, the
            source of errors for bad arguments, and the fake kernel. It has the schema's defaults.
        fake: The fake kernel, if `reference` cannot keep sizes symbolic.
        contiguous: Whether the kernel's results are. If not, `reference` gives their strides.
        prepare: Replaces the tensors of a call that needs a gradient, in autograd's sight.
        save: Keeps what `backward` needs, as `setup_context` does.
        backward: The gradient formula. Without one, `reference` is differentiated.
    """

    def __init__(
        self,
        schema: str,
        kernel: Callable[..., Any],
        reference: Callable[..., Any],
        *,
        fake: Callable[..., Any] | None = None,
        contiguous: bool = True,
        prepare: Callable[..., tuple[Any, ...]] | None = None,
        save: Callable[..., None] | None = None,
        backward: Callable[..., Any] | None = None,
    ) -> None:
        name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
        self._op = getattr(torch.ops.treadle, name).default
        self._kernel = kernel
        self._reference = reference
        self._contiguous = contiguous
        self._prepare = prepare
        parameters = inspect.signature(reference).parameters
        self._defaults = [parameter.default for parameter in parameters.values()]
        self._dtype_at = list(parameters).index("dtype")
        self._has_list = "Tensor[]" in schema.partition("ScalarType? dtype")[0]
        self._apply: Callable[..., Any] | None = None
        _library.impl(name, self._run_op, "CompositeExplicitAutograd")
        _library.impl(name, self._run_op_under_autocast, "AutocastCPU")
        torch.library.register_fake(self._op, fake or self._run_reference, lib=_library)
        if save is not None and backward is not None:
            torch.library.register_autograd(self._op, backward, setup_context=save, lib=_library)
            self._apply = self._autograd_function(name, save, backward, schema.endswith("[]"))

    def run(self, tensors: tuple[Any, ...], dtype: torch.dtype | None, *options: Any) -> Any:
        """With `dtype=None`, the tensors and autocast decide the type, as they do in PyTorch."""
        result = self.try_run(tensors, dtype, *options)
        return self._reference(*tensors, dtype, *options) if result is None else result

    def try_run(self, tensors: tuple[Any, ...], dtype: torch.dtype | None, *options: Any) -> Any:
        """As `run`, but None if the work is PyTorch's."""
        flat = self._flatten(tensors)
        chosen = result_type(flat, dtype)
        if chosen is None or in_transform():
            return None
        needs_gradient = torch.is_grad_enabled() and any_requires_grad(flat)
        kernel = self._apply if needs_gradient else self._kernel
        if kernel is None:
            return None
        if needs_gradient and self._prepare is not None:
            tensors = self._prepare(*tensors)
        if is_intercepted():
            if in_onnx_export():
                return None
            return self._op(*tensors, chosen, *options) if all(map(is_dense_on_cpu, flat)) else None
        try:
            return kernel(*tensors, chosen, *options)
        except Error:
            return None

    def _flatten(self, tensors: tuple[Any, ...]) -> Tensors:
        return (*tensors[:-1], *tensors[-1]) if self._has_list else tensors

    def _split(self, arguments: tuple[Any, ...]) -> tuple[Tensors, Any, tuple[Any, ...]]:
        """Tensors, dtype and options, with the defaults that the dispatcher leaves out."""
        values = (*arguments, *self._defaults[len(arguments) :])
        return values[: self._dtype_at], values[self._dtype_at], values[self._dtype_at + 1 :]

    def _run_op(self, *arguments: Any) -> Any:
        tensors, dtype, options = self._split(arguments)
        if (chosen := result_type(self._flatten(tensors), dtype)) is not None:
            with contextlib.suppress(Error):
                return self._run_dispatched((*tensors, chosen, *options))
        return self._run_reference(*arguments)

    def _run_dispatched(self, arguments: tuple[Any, ...]) -> Any:
        token = dispatched.set(self._flatten(arguments[: self._dtype_at]))
        try:
            return self._kernel(*arguments)
        finally:
            dispatched.reset(token)

    def _run_reference(self, *arguments: Any) -> Any:
        # A graph relies on the strides of an op's results, whoever computes them.
        result = self._reference(*arguments)
        if not self._contiguous:
            return result
        if isinstance(result, Tensor):
            return result.contiguous()
        return [tensor.contiguous() for tensor in result]

    def _run_op_under_autocast(self, *arguments: Any) -> Any:
        """Names the type rather than casts, so that a frozen weight is still recognised."""
        tensors, dtype, options = self._split(arguments)
        if (chosen := result_type(self._flatten(tensors), dtype)) is None:
            return self._reference(*arguments)
        with torch.autocast("cpu", enabled=False):
            return self._op(*tensors, chosen, *options)

    def _autograd_function(
        self, name: str, save: Callable[..., None], backward: Callable[..., Any], gives_list: bool
    ) -> Callable[..., Any]:
        """The kernel with a gradient. Autograd sees no tensor in a list, so it gets them flat."""

        # With a separate `setup_context`, `apply` would inspect a signature on every call.
        def run_forward(context: Any, arguments: tuple[Any, ...], *_: Tensor | None) -> Any:
            output = self._run_dispatched(arguments)
            save(context, arguments, output)
            return tuple(output) if gives_list else output

        def run_backward(context: Any, *incoming: Tensor | None) -> Tensors:
            gradients = backward(context, incoming) if gives_list else backward(context, *incoming)
            return None, *self._flatten(gradients[: self._dtype_at])

        def apply(*arguments: Any) -> Any:
            output = node.apply(arguments, *self._flatten(arguments[: self._dtype_at]))
            return list(output) if gives_list else output

        methods = {"forward": staticmethod(run_forward), "backward": staticmethod(run_backward)}
        node: Any = type(f"Treadle{name.title()}", (torch.autograd.Function,), methods)
        return apply


def for_each_quantize(
    schema: str, kernel: Callable[..., Any], *arguments: Any, **keywords: Any
) -> dict[str | None, Operator]:
    """The operator, and `<name>_<quantize>` with its schema. The kernel gets `quantize` first."""
    return {
        quantize: Operator(
            schema.replace("(", f"_{quantize}(", 1) if quantize else schema,
            functools.partial(kernel, quantize),
            *arguments,
            **keywords,
        )
        for quantize in (None, "int8", "int4")
    }


def is_intercepted() -> object:
    return is_compiling() or in_dispatch_mode() or in_function_mode() or in_jit_trace()


def is_plain_eager() -> bool:
    """Whether nothing intercepts, casts or transforms the calls of this thread."""
    # This is `is_intercepted`, inlined. Every compiler but Dynamo traces in a mode.
    if is_dynamo_compiling() or in_dispatch_mode() or in_function_mode() or in_jit_trace():
        return False
    return not (in_any_autocast() or in_transform())


def any_requires_grad(tensors: Iterable[Tensor | None]) -> bool:
    for tensor in tensors:  # noqa: SIM110 - A generator would take three times as long.
        if tensor is not None and tensor.requires_grad:
            return True
    return False


def is_dense_on_cpu(tensor: Tensor | None) -> bool:
    if tensor is None:
        return True
    return tensor.device.type == "cpu" and tensor.layout is torch.strided and not tensor.is_nested
