"""The tasks that problems name, on seeded tensors in the layouts that a model gives them."""

import functools
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from bench.operators.task import Setting, Task
from treadle._bench import functions, operations
from treadle._bench.contenders import Array, Contender, Entry
from treadle._bench.problem import Problem
from treadle._bench.timing import python_loop

_WINDOW = "kernel", "stride", "dilation", "padding", "padding_end"


def of_operation(operation: operations.Operation, pass_: str) -> Task:
    """Images have their channels last."""
    torch.manual_seed(0)
    call = functions.seeded(operation)
    arrange = _channels_last if operation.takes_images else torch.Tensor.contiguous
    operands = {"input": arrange(*call.arguments), **call.module.state_dict()}
    settings: dict[str, Setting] = {
        "epsilon": operations.EPSILON,
        "alpha": float(operation.alpha),
        "beta": float(operation.beta),
        **{field: operation.each(field) for field in _WINDOW},
    }
    for field in "groups", "relu", "axis", "ceil_mode", "counts_padding":
        settings[field] = getattr(operation, field)
    function = functools.partial(functions.in_pytorch, operation)
    return Task(operation.kind, pass_, function, operands, settings, arrange)


def _channels_last(image: Tensor) -> Tensor:
    return image.movedim(1, -1).contiguous().movedim(-1, 1)


def attention(problem: Problem, pass_: str) -> Task:
    """Each position's heads lie side by side, as a projection leaves them."""
    torch.manual_seed(0)
    sizes, causal = problem.sizes, "causal" in problem.sizes
    key_heads = sizes.get("g", sizes["h"])
    operands = {
        name: torch.randn(sizes["mb"], sizes["t"], heads, sizes["d"]).transpose(1, 2)
        for name, heads in {"query": sizes["h"], "key": key_heads, "value": key_heads}.items()
    }
    function = functools.partial(
        functional.scaled_dot_product_attention, is_causal=causal, enable_gqa="g" in sizes
    )
    return Task("attention", pass_, function, operands, {"causal": causal})


def embedding(problem: Problem, pass_: str) -> Task:
    torch.manual_seed(0)
    sizes = problem.sizes
    operands = {
        "indices": torch.randint(sizes["v"], (sizes["mb"], sizes["t"])),
        "weight": torch.rand(sizes["v"], sizes["d"]),
    }
    return Task(
        "embedding", pass_, lambda indices, weight: functional.embedding(indices, weight), operands
    )


def on_pytorch(task: Task) -> Entry:
    def enter(threads: int) -> list[Contender]:
        torch.set_num_threads(threads)
        calls = [task.in_pytorch(torch.float32)]
        if task.kind == "embedding":
            calls.append(functools.partial(_embed_in_place, task, task.blank_results()))
        return [_contender(call) for call in calls]

    return enter


def _contender(call: Callable[[], Sequence[Tensor]]) -> Contender:
    return Contender(python_loop(call), lambda: [each.numpy() for each in call()], reruns=True)


def _embed_in_place(task: Task, results: Mapping[str, Array]) -> list[Tensor]:
    """Treadle's results have their memory beforehand, and fresh pages would cost more than this."""
    indices, weight = task.operands["indices"].flatten(), task.operands["weight"]
    [result] = (torch.from_numpy(results[name]) for name in task.result_names)
    if task.pass_ == "backward":
        result.zero_().index_add_(0, indices, task.output_gradient.flatten(0, 1))
    else:
        torch.index_select(weight, 0, indices, out=result.flatten(0, 1))
    return [result]
