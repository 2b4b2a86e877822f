"""Small experiments that show whether a private name of PyTorch's does what Treadle needs.

Each is given what was found under the name. A test of a state has only to notice that state: one
that says "yes" too often makes Treadle slower, and never wrong.
"""

import contextlib
import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from treadle import _native

Test = Callable[[], object]


def passes(probe: Callable[[], object]) -> bool:
    """On a new thread, which has none of the caller's modes. A probe that raises has failed."""
    verdicts = []

    def run() -> None:
        with contextlib.suppress(Exception):
            verdicts.append(bool(probe()))

    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
    return verdicts == [True]


def notices(
    state: Callable[[], contextlib.AbstractContextManager[Any]],
) -> Callable[[Test], object]:
    def probe(test: Test) -> object:
        with state():
            return bool(test())

    return probe


def notices_calls_by(transform: Callable[[Any, Tensor], object]) -> Callable[[Test], object]:
    """`transform(function, x)` calls the function once, in the state that is to be noticed."""

    def probe(test: Test) -> object:
        answers = []

        def function(x: Tensor) -> Tensor:
            answers.append(test())
            return x

        with warnings.catch_warnings(action="ignore"):
            transform(function, zeros(1))
        return answers[0]

    return probe


def global_hook() -> Any:
    return nn.modules.module.register_module_forward_hook(lambda *_: None)


def counts_dual_levels(level: Callable[[], int]) -> bool:
    """The level is the whole process's, and levels do not nest."""
    if level() >= 0:
        return forward_ad.unpack_dual(forward_ad.make_dual(zeros(1), zeros(1))).tangent is not None
    with forward_ad.dual_level():
        return level() >= 0


def reads_precision(get: Callable[[str, str], str]) -> bool:
    switches = {name: getattr(torch.backends.mkldnn, name) for name in ("matmul", "conv", "rnn")}
    return all(get("mkldnn", name) == each.fp32_precision for name, each in switches.items())


def allocates(empty_strided: Callable[..., Tensor]) -> bool:
    made = empty_strided((2, 3), (1, 2), torch.bfloat16)
    kind = type(made), made.device.type, made.dtype, made.shape, made.stride()
    return kind == (Tensor, "cpu", torch.bfloat16, (2, 3), (1, 2)) and made.resize_(9).numel() == 9


def swaps_memory(swap: Callable[[Any, Any], None]) -> bool:
    first, second = zeros(2), zeros(2).add_(1)
    view = first[1:]
    swap(first.untyped_storage(), second.untyped_storage())
    return (view.tolist(), second.tolist()) == ([1], [0, 0])


def counts_writes(attribute: Any) -> bool:
    tensor = zeros(1)
    before = attribute.__get__(tensor)
    return bool(attribute.__get__(tensor.add_(1)) > before)


def finds_base(attribute: Any) -> bool:
    tensor = zeros(2)
    return attribute.__get__(tensor[1:]) is tensor and attribute.__get__(tensor.detach()) is None


def unpacks_saved(unpack_all: Callable[[Any], list[Any]]) -> bool:
    class Saving(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor) -> Tensor:
            ctx.save_for_backward(x.add(1), None, x.add(2))
            return x.clone()

    apply: Any = Saving.apply
    output = apply(zeros(1).requires_grad_())
    saved = unpack_all(output.grad_fn)
    return [None if each is None else each.item() for each in saved] == [1, None, 2]


def marks_show_writes() -> bool:
    """Every kind of write clears a mark and leaves the memory in place, and reading keeps it."""

    def is_cleared_by(use: Callable[[Tensor], object]) -> bool:
        tensor: Any = zeros(4)
        address = tensor.const_data_ptr()
        if not (_native.mark([tensor], _native.use_counts([tensor])) and _native.is_marked(tensor)):
            raise LookupError
        use(tensor)
        return not _native.is_marked(tensor) and tensor.const_data_ptr() == address

    writes: list[Callable[[Any], object]] = [
        lambda tensor: tensor.data[1:].zero_(),
        lambda tensor: tensor.untyped_storage().fill_(0),
        lambda tensor: tensor.__dlpack__(),
        Tensor.numpy,
        Tensor.data_ptr,
    ]
    reads: list[Callable[[Tensor], object]] = [Tensor.clone, _native.hash_kind]
    return all(map(is_cleared_by, writes)) and not any(map(is_cleared_by, reads))


def counts_show_holders() -> bool:
    """An export holds its tensor, a view holds that and the storage, and NumPy pins the storage."""
    tensor = zeros(4)
    storage = tensor.untyped_storage()

    def counts_beside(_holder: object) -> list[int]:
        return _native.use_counts([tensor])

    counts = [counts_beside(None), counts_beside(tensor.__dlpack__()), counts_beside(tensor[1:])]
    counts.append(counts_beside(tensor.numpy()))
    return counts == [[2, 1], [2, 2], [3, 2], [3, 1]] and not storage.resizable()


def zeros(count: int) -> Tensor:
    return torch.zeros(count, dtype=torch.float32, device="cpu")
