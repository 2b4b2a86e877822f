"""What runs on each call of a compiled graph."""

import functools
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor, get_num_threads
from torch.fx import GraphModule, Interpreter, Node

from treadle._bridge.precision import choose_math, is_fast_beside_integers
from treadle._compile import observe
from treadle._compile.internals import boxed, is_operator
from treadle._compile.module_paths import module_path
from treadle._compile.partition import Partition, UnwatchedError
from treadle._native import Error, Math, Program

# The key in a node's `meta` that tells why PyTorch runs it.
REASON = "treadle_reason"


def graph_runner(gm: GraphModule) -> Callable[[list[Any]], Any]:
    """A function of the list of the graph's inputs."""
    forward = gm.forward

    def run(inputs: list[Any]) -> Any:
        if (observation := observe.current.get()) is None:
            return forward(*inputs)
        return _Observer(gm, observation).run(*inputs)

    return run


def without_autocast(run: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """For a graph that already holds its casts."""

    def call(inputs: Any) -> Any:
        if not torch.is_autocast_enabled("cpu"):
            return run(inputs)
        with torch.autocast("cpu", enabled=False):
            return run(inputs)

    return boxed(call)


class _Observer(Interpreter):
    def __init__(self, gm: GraphModule, seen: observe.Observation, reason: str = "") -> None:
        """`reason` is that of every operator."""
        super().__init__(gm)
        self.extra_traceback = False
        self._seen = seen
        self._reason = reason

    def run_node(self, n: Node) -> Any:
        if not (reason := n.meta.get(REASON) or (is_operator(n) and self._reason)):
            return super().run_node(n)
        arguments, keywords = self.fetch_args_kwargs_from_env(n)
        start = time.perf_counter()
        result = self.call_function(n.target, arguments, keywords)
        seconds = time.perf_counter() - start
        op = str(n.target) if is_operator(n) else getattr(n.target, "__name__", n.name)
        self._seen.events.append(observe.LeftNode(op, module_path(n), reason, seconds))
        return result


def partition_runner(
    partition: Partition, stand_in: Callable[[], GraphModule]
) -> Callable[..., Sequence[Any]]:
    """A function of the partition's arguments. Raises Error if no call would be Treadle's.

    A call that the Program declines goes to `stand_in()`, which has the same nodes. So PyTorch is
    the source of errors for bad input.
    """
    numbers = {at for at, node in enumerate(partition.inputs) if not _is_tensor(node)}
    requests = partition.math_requests
    usual = tuple(
        choose_math(
            dtype,
            is_fast_beside_integers(family, quantize) if fast is None else fast,
            family,
            quantize,
        )
        for dtype, fast, family, quantize in requests
    )
    program_for = functools.cache(partition.program)
    program_for(usual)

    def run_program(*given: Any) -> Any:
        arguments = _with_tensors(given, numbers) if numbers else given
        try:
            maths = tuple([choose_math(*request) for request in requests])
            try:
                return _run(program_for(maths), arguments, maths)
            except UnwatchedError:
                return _run(program_for(maths, packs=False), arguments, maths)
        except Error as refusal:
            reason = str(refusal)
        if (observation := observe.current.get()) is None:
            return stand_in().forward(*given)
        return _Observer(stand_in(), observation, reason).run(*given)

    return run_program


def _is_tensor(node: Node) -> bool:
    return isinstance(node.meta["val"], Tensor)


def _with_tensors(given: Sequence[Any], numbers: Collection[int]) -> tuple[Any, ...]:
    return tuple(
        torch.as_tensor(each, dtype=torch.float32, device="cpu") if place in numbers else each
        for place, each in enumerate(given)
    )


def _run(program: Program, arguments: tuple[Any, ...], maths: tuple[Math, ...]) -> Sequence[Any]:
    if (observation := observe.current.get()) is None:
        return program.run(arguments, get_num_threads())
    results, times, packed = program.profile(arguments, get_num_threads())
    steps = [observe.Step(*step) for step in times]
    observation.events.append(observe.ProgramRun(steps, packed, frozenset(maths)))
    return results
