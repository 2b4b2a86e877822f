"""The private names of PyTorch's with which calls are traced on fake tensors."""

import contextlib
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from treadle._bridge.probes import zeros
from treadle._compile import probes
from treadle._compile.internals import find, works

_dispatch_mode_class: Any = find("utils._python_dispatch:TorchDispatchMode", object)
_python_dispatcher = find("_dispatch.python:enable_python_dispatcher", None)
# It writes its Python code only if it is called, which few of these graphs are.
_graph_module_class = find(
    "fx._lazy_graph_module:_LazyGraphModule",
    torch.fx.GraphModule,
    lambda kind: issubclass(kind, torch.fx.GraphModule),
)


def empty_graph_module() -> torch.fx.GraphModule:
    """Nodes may be added to its graph until it is first called."""
    gm: torch.fx.GraphModule = _graph_module_class(torch.nn.Module(), torch.fx.Graph())
    return gm


@contextlib.contextmanager
def faking(example: Any) -> Iterator[None]:
    """Operators give fake tensors like this one, as when Dynamo runs them."""
    with example.fake_mode, _python_dispatcher():
        yield


class Recording(_dispatch_mode_class):  # type: ignore[misc]
    """In this context, `run(op, args, kwargs)` stands in for each operator that has a kernel."""

    def __init__(self, run: Callable[[Any, Any, Any], Any]) -> None:
        super().__init__()
        self._run = run

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is torch.ops.prim.device.default:
            return op(*args)
        with self:
            result = op.decompose(*args, **kwargs or {})
        return self._run(op, args, kwargs or {}) if result is NotImplemented else result


def may_write(op: Any) -> bool:
    return bool(op._schema.is_mutable)


def static_input_places(gm: Any) -> list[int]:
    """Which inputs of Dynamo's graph are parameters and buffers."""
    marks = [node.meta.get("tensor_dict", {}) for node in gm.graph.find_nodes(op="placeholder")]
    return [place for place, mark in enumerate(marks) if mark.get("_dynamo_static_input_type")]


def _recording_works() -> bool:
    seen = []

    def run(op: Any, args: Any, kwargs: Any) -> Any:
        seen.append(op)
        return op(*args, **kwargs)

    fake = probes.fake_mode().from_tensor(zeros(2), static_shapes=True)
    with faking(fake), Recording(run):
        fake.contiguous().ravel()
    marker = pkgutil.resolve_name("torch._dynamo.utils:_extract_tensor_dict")
    parameter = zeros(1)
    torch._dynamo.mark_static_address(parameter, guard=False)
    return (
        seen == [torch.ops.aten.view.default]
        and (may_write(torch.ops.aten.neg_.default), may_write(seen[0])) == (True, False)
        and "_dynamo_static_input_type" in marker(parameter)
        and _graph_module_class is not torch.fx.GraphModule
    )


# If not, AOTAutograd traces every graph.
can_record = works("TorchDispatchMode", _recording_works)


def only_logs(node: Any) -> bool:
    """For the node that Dynamo records when a function makes a module."""
    return getattr(node.target, "__name__", None) == "_log_api_usage_once"


def hint_of(number: Any) -> Any:
    """A symbolic number's value in the call that is being compiled. None if it depends on data."""
    return number.node.hint


def known_symbols(examples: Sequence[Any]) -> dict[Any, tuple[int, Any]]:
    """The symbols among a graph's inputs, each with its value in this call, and its range."""
    nodes = [each.node for each in examples if isinstance(each, torch.SymInt)]
    return {
        node.expr: (node.hint, node.shape_env.var_to_range[node.expr])
        for node in nodes
        if node.expr.is_Symbol
    }


class Fakes:
    """Makes a trace's examples again, from `known_symbols`."""

    def __init__(self, symbols: dict[Any, tuple[int, Any]]) -> None:
        self._mode = probes.fake_mode()
        self._shapes = self._mode.shape_env
        for symbol, (value, bounds) in symbols.items():
            self._shapes.add_backed_var_to_val(symbol, value)
            self._shapes.var_to_range[symbol] = bounds

    def number(self, kind: type, expression: Any, value: Any) -> Any:
        node_class = pkgutil.resolve_name("torch.fx.experimental.sym_node:SymNode")
        return kind(node_class(expression, self._shapes, type(value), value))

    def tensor(self, dtype: torch.dtype, shape: Any, strides: Any, offset: Any) -> torch.Tensor:
        with self._mode, self._shapes.suppress_guards(), torch.inference_mode(False):
            tensor = torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
            has_offset = isinstance(offset, torch.SymInt) or offset
            return tensor.as_strided(shape, strides, offset) if has_offset else tensor
