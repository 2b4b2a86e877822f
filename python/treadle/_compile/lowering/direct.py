"""Spells Dynamo's graph out in operators, without AOTAutograd, if it has no gradients or writes.

AOTAutograd runs each node twice, under three dispatch modes. But a model's layers repeat. So here a
call is traced only the first time that it meets such arguments, and its operators are then copied.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import SymBool, SymFloat, SymInt, Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate, map_arg

from treadle._bridge.internals import tracing_types
from treadle._bridge.routing import is_dense_on_cpu
from treadle._compile import internals
from treadle._compile.dynamo_nodes import ASSIGNMENTS, example_of, target_name
from treadle._compile.errors import require
from treadle._compile.formulas import Evaluation, Size, formula, names_in, size_of
from treadle._compile.lowering.internals import (
    Recording,
    can_record,
    empty_graph_module,
    faking,
    may_write,
    only_logs,
)
from treadle._compile.simplify import KNOWN_NAMESPACES

aten = torch.ops.aten

_ON_NUMBERS = ("_operator", "builtins", "math")
_KEPT_META = ("nn_module_stack", "custom")


def lower(gm: GraphModule) -> GraphModule | None:
    """None if the graph needs AOTAutograd."""
    if not can_record or torch.is_autocast_enabled("cpu"):
        return None
    examples = [example_of(node) for node in gm.graph.find_nodes(op="placeholder")]
    tensors = [each for each in examples if isinstance(each, Tensor)]
    if not (tensors and has_only_known_calls(gm) and all(map(_is_plain, gm.graph.nodes))):
        return None
    try:
        with faking(tensors[0]):
            return _Lowering(gm).result
    except Exception:  # AOTAutograd copes, or raises the error that belongs to this graph.
        return None


def has_only_known_calls(gm: GraphModule) -> bool:
    """Whether all of Dynamo's nodes call Python's, PyTorch's or Treadle's own functions."""
    return all(
        _is_known(node.target) if node.op == "call_function" else node.op != "call_module"
        for node in gm.graph.nodes
    ) and not gm.graph.find_nodes(op="get_attr")


def _is_known(function: object) -> bool:
    home = _home(function)
    if home.startswith(("torch._ops.", "torch.ops.")):
        return home.rpartition(".")[2] in KNOWN_NAMESPACES
    return home.partition(".")[0] in (*_ON_NUMBERS, "torch", "treadle")


def _home(function: object) -> str:
    return getattr(getattr(function, "__objclass__", function), "__module__", None) or ""


def _items(value: object) -> Sequence[Any]:
    return value if isinstance(value, tuple | list) else (value,)


def _is_plain(node: Node) -> bool:
    """Whether it gives tensors or sizes, and so is not there for an effect."""
    if node.op == "output" or _gives_sizes(node) or only_logs(node):
        return True
    name = target_name(node)
    is_in_place = name.endswith("_") and not name.endswith("__") and name not in ("and_", "or_")
    if node.target in ASSIGNMENTS or (is_in_place and node.op != "placeholder"):
        return False
    tensors = [each for each in _items(example_of(node)) if each is not None]
    return (
        bool(tensors)
        and all(type(each) in tracing_types and is_dense_on_cpu(each) for each in tensors)
        and not (torch.is_grad_enabled() and any(each.requires_grad for each in tensors))
    )


def _gives_sizes(node: Node) -> bool:
    is_arithmetic = _home(node.target) in _ON_NUMBERS or "sym_" in target_name(node)
    if node.op == "call_function" and not (is_arithmetic or node.target is torch.Size):
        return False
    numbers = _items(example_of(node))
    return all(isinstance(each, int | float | SymInt | SymFloat | SymBool) for each in numbers)


class _Slot:
    """A tensor in a template. The call's own come first, and then what each step makes."""

    def __init__(self, number: int) -> None:
        self.number = number

    def __repr__(self) -> str:
        return f"<{self.number}>"


class _Step(NamedTuple):
    target: Any  # An operator, `getitem`, or a tensor that is a constant.
    args: Any
    kwargs: Any
    example: Any


class _Template:
    """The operators that one call comes to."""

    def __init__(self, call: Callable[..., Any], tensors: Sequence[Tensor]) -> None:
        self.steps: list[_Step] = []
        self._inputs = len(tensors)
        self._aliases: list[Tensor] = []  # Kept, so that no other tensor gets their `id`.
        self._slots = {id(tensor): _Slot(number) for number, tensor in enumerate(tensors)}
        with Recording(self._record):
            result = call(*tensors)
        self.result = self._with_slots(result)

    def _record(self, op: Any, args: Any, kwargs: Any) -> Any:
        require(op.namespace in KNOWN_NAMESPACES and not may_write(op), "it has effects")
        require(torch.Tag.data_dependent_output not in op.tags, "it reads a tensor's values")
        result = op(*args, **kwargs)
        if op is aten.detach.default and self._slots[id(args[0])].number >= self._inputs:
            # A factory detaches its result if anything else holds it, as this recording does.
            return self._same(result, args[0])
        if op is aten.lift_fresh.default:
            op, args = aten.lift_fresh_copy.default, (self._add(args[0], (), {}, result),)
        parts = [part for part in _items(result) if part is not None]
        require(parts and all(isinstance(part, Tensor) for part in parts), "it gives no tensor")
        whole = self._add(op, self._with_slots(args), self._with_slots(kwargs), result)
        for place, part in enumerate(() if isinstance(result, Tensor) else result):
            if part is not None:
                self._add(operator.getitem, (whole, place), {}, part)
        return result

    def _add(self, *step: Any) -> _Slot:
        slot = self._slots[id(step[-1])] = _Slot(self._inputs + len(self.steps))
        self.steps.append(_Step(*step))
        return slot

    def _same(self, alias: Tensor, tensor: Tensor) -> Tensor:
        self._slots[id(alias)] = self._slots[id(tensor)]
        self._aliases.append(alias)
        return alias

    def _with_slots(self, values: Any) -> Any:
        return _mapped(values, Tensor, lambda tensor: self._slots[id(tensor)])


def _mapped(values: Any, kind: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(values, tuple) and hasattr(values, "n_fields"):  # Such as the result of `max`.
        values = tuple(values)
    return map_aggregate(values, lambda each: change(each) if isinstance(each, kind) else each)


class _Lowering:
    def __init__(self, gm: GraphModule) -> None:
        self.result = empty_graph_module()
        self._graph = self.result.graph
        # For each node of Dynamo's: a new node, a number, or a tuple of those.
        self._values: dict[Node, Any] = {}
        self._templates: dict[object, _Template] = {}
        self._layouts: dict[int, object] = {}  # By the `id` of an example.
        self._sizes: dict[tuple[type, Size], Node] = {}
        self._symbols: dict[str, Node] = {}
        for node in gm.graph.nodes:
            if node.op == "placeholder":
                self._add_input(node)
            elif node.op == "output":
                self._graph.output(
                    self._with_sizes(map_arg(node.args[0], self._values.__getitem__))
                )
            elif _gives_sizes(node):
                self._values[node] = example_of(node)
            elif not only_logs(node):
                self._values[node] = self._add_call(node)

    def _add_input(self, node: Node) -> None:
        input = self._graph.placeholder(node.name)
        example = input.meta["val"] = example_of(node)
        self._values[node] = input if isinstance(example, Tensor) else example
        if isinstance(example, SymInt):
            self._symbols[str(size_of(example))] = self._sizes[SymInt, size_of(example)] = input

    def _add_call(self, node: Node) -> Any:
        arguments: Any = map_arg((node.args, node.kwargs), self._values.__getitem__)
        args, _ = arguments
        if node.target is operator.getitem and isinstance(args[0], tuple | list):
            return args[0][args[1]]
        slots: dict[Node, _Slot] = {}
        form = _mapped(arguments, Node, lambda at: slots.setdefault(at, _Slot(len(slots))))
        examples = [input.meta["val"] for input in slots]
        sizes: list[Size] = []
        text = repr(_mapped(form, SymInt | SymFloat | SymBool, lambda each: _noted(each, sizes)))
        key = node.target, text, *sizes, *map(self._layout, examples)
        if (template := self._templates.get(key)) is None:
            template = self._templates[key] = _trace(node, form, examples)
        meta = {name: node.meta[name] for name in _KEPT_META if name in node.meta}
        made = list(slots)
        for step in template.steps:
            made.append(self._add_step(step, made))
            made[-1].meta.update(meta, val=step.example)
        return _mapped(template.result, _Slot, lambda slot: made[slot.number])

    def _add_step(self, step: _Step, made: list[Node]) -> Node:
        if isinstance(step.target, Tensor):
            name = f"constant_{len(self._graph.nodes)}"
            self.result.register_buffer(name, step.target)
            return self._graph.get_attr(name)
        arguments = _mapped((step.args, step.kwargs), _Slot, lambda slot: made[slot.number])
        name = step.target.__name__.partition(".")[0]
        args, kwargs = self._with_sizes(arguments)
        return self._graph.create_node("call_function", step.target, args, kwargs, name)

    def _with_sizes(self, values: Any) -> Any:
        return _mapped(values, SymInt | SymFloat | SymBool, self._size)

    def _size(self, number: Any) -> Any:
        require(not isinstance(number, SymBool), "it takes a comparison of sizes")
        if isinstance(size := size_of(number), int) and isinstance(number, SymInt):
            return size
        key = type(number), size
        if key not in self._sizes:
            names = tuple(sorted(names_in(formula(size))))
            evaluate = Evaluation(formula(size), names, int if key[0] is SymInt else float)
            symbols = tuple(self._symbols[name] for name in names)
            self._sizes[key] = self._graph.call_function(evaluate, symbols)
            self._sizes[key].meta["val"] = number
        return self._sizes[key]

    def _layout(self, example: Tensor) -> object:
        """All that a trace can depend on."""
        if id(example) not in self._layouts:
            sizes = *example.shape, *example.stride(), example.storage_offset()
            flags = example.requires_grad, example.is_conj(), example.is_neg(), example.device
            self._layouts[id(example)] = example.dtype, tuple(map(size_of, sizes)), flags
        return self._layouts[id(example)]


def _noted(number: Any, sizes: list[Size]) -> type:
    sizes.append(internals.expression_of(number))
    return type(number)


def _trace(node: Node, form: Any, examples: Sequence[Tensor]) -> _Template:
    def call(*tensors: Tensor) -> Any:
        args, kwargs = _mapped(form, _Slot, lambda slot: tensors[slot.number])
        if isinstance(node.target, str):
            return getattr(args[0], node.target)(*args[1:], **kwargs)
        return node.target(*args, **kwargs)

    # The copies of a template share its examples, and a trace tells tensors apart by identity.
    distinct: dict[int, Tensor] = {}
    for example in examples:
        tensor = example.detach() if id(example) in distinct else example
        distinct[id(tensor)] = tensor
    return _Template(call, list(distinct.values()))
