"""Graphs that need gradients. AOTAutograd traces both passes as one, and each becomes Programs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.fx import GraphModule

from treadle._bridge import frozen
from treadle._compile import fallback, internals, joint
from treadle._compile.layouts import in_order, mark_images, order_of
from treadle._compile.lowering.internals import static_input_places
from treadle._compile.marks import TRAINED, is_image
from treadle._compile.options import Options
from treadle._compile.programs import Compiled, compile_backward, compile_forward, model_tensors_of
from treadle._compile.runner import without_autocast


class TrainingStep:
    """The three functions that AOTAutograd calls for one graph, in this order."""

    def __init__(self, options: Options, examples: Sequence[Any]) -> None:
        self._examples = examples  # Of the inputs of Dynamo's graph.
        self._options = replace(options, quantize=None)
        self._visible = 0  # The forward graph's outputs, before those that it saves.
        self._model_tensors: set[str] = set()  # An input that is saved keeps its name.

    def partition(self, gm: GraphModule, inputs: Any, **settings: Any) -> Any:
        self._visible = settings["num_fwd_outputs"]
        results: Any = gm.graph.output_node().args[0]
        primals = gm.graph.find_nodes(op="placeholder")
        for node, gradient in zip(primals, results[self._visible :], strict=False):
            if gradient is not None:
                node.meta[TRAINED] = True
        joint.save_less(gm.graph, internals.unwritten_parameters(gm.graph, self._examples))
        self._examples = ()
        mark_images(gm.graph)
        return internals.default_partition()(gm, inputs, **settings)

    def forward(self, gm: GraphModule) -> Compiled:
        model_tensors = model_tensors_of(gm.graph)
        self._model_tensors = {node.name for node in model_tensors}
        return without_autocast(compile_forward(gm, self._options, model_tensors, self._visible))

    def backward(self, gm: GraphModule) -> Compiled:
        inputs = gm.graph.find_nodes(op="placeholder")
        model_tensors = {node for node in inputs if node.name in self._model_tensors}
        try:
            return without_autocast(compile_backward(gm, self._options, model_tensors))
        except Exception as failure:  # It comes in the first backward pass, long after the forward.
            run = fallback.in_pytorch(gm.forward, fallback.reason_for(failure))
        orders = [order_of(node.meta["val"]) if is_image(node) else None for node in inputs]

        def in_pytorch(given: list[Any]) -> Any:
            pairs = zip(given, orders, strict=True)
            return run(*(in_order(each, order) if order else each for each, order in pairs))

        return without_autocast(in_pytorch)


def watching_frozen(run: Callable[..., Any], gm: GraphModule) -> Callable[..., Any]:
    """Marks the frozen weights before each call of Dynamo's graph.

    Embedding tables are skipped: they are never packed, and marking would copy a mapped one.
    """
    inputs = gm.graph.find_nodes(op="placeholder")
    places = [
        at
        for at in static_input_places(gm)
        if any(user.target is not torch.nn.functional.embedding for user in inputs[at].users)
    ]

    def call(*inputs: Any) -> Any:
        frozen.watch_ahead(inputs[at] for at in places if not inputs[at].requires_grad)
        return run(*inputs)

    return call
