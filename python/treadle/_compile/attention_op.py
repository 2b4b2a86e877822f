"""`treadle::attention`, its gradients, and `treadle::draw_seed`, as PyTorch runs them."""

from typing import Any

import torch
from torch import Tensor

from treadle import ops

NAME = "treadle::attention"
_HEADS_INSIDE = (0, 2, 1, 3)  # In memory, results are [batch, positions, heads, size].


def _like_heads(like: Tensor, size: Any) -> Tensor:
    shape = (*like.shape[:3], size)
    return torch.empty_permuted(shape, _HEADS_INSIDE, dtype=like.dtype, device=like.device)


def _outputs(query: Tensor, _: Tensor, value: Tensor, *__: Any) -> tuple[Tensor, Tensor]:
    return _like_heads(query, value.shape[3]), query.new_empty(query.shape[:3], dtype=torch.float32)


def _gradients(_: Tensor, query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> list[Tensor]:
    gradients = [_like_heads(each, each.shape[3]) for each in (query, key, value)]
    if rest[-1]:
        gradients.append(query.new_empty((*query.shape[:3], key.shape[2]), dtype=rest[2].dtype))
    return gradients


def _keywords(mask: Tensor | None, seed: Tensor, *options: Any) -> dict[str, Any]:
    named = dict(zip(("dropout", "causal", "scale"), options, strict=True))
    return {"mask": mask, "seed": int(seed), "threads": torch.get_num_threads(), **named}


def _forward(query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    output, log_sum_exp = _outputs(query, key, value)
    ops.attention(query, key, value, out=output, log_sum_exp=log_sum_exp, **_keywords(*rest))
    return output, log_sum_exp


def _backward(*arguments: Any) -> list[Tensor]:
    gradients = _gradients(*arguments)
    out = dict(zip(("query", "key", "value", "mask"), gradients, strict=False))
    keywords = {"output": arguments[4], "log_sum_exp": arguments[5], **_keywords(*arguments[6:-1])}
    gradient, query, key, value = arguments[:4]
    ops.attention_backward(gradient, query, key, value, out=out, **keywords)
    return gradients


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    query, key, value, mask, seed, *ctx.options = inputs
    ctx.save_for_backward(query, key, value, *output, mask, seed)
    ctx.mark_non_differentiable(output[1])


def _differentiate(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    wants_mask = ctx.needs_input_grad[3]
    saved = ctx.saved_tensors
    parts = torch.ops.treadle.attention_backward(gradient, *saved, *ctx.options, wants_mask)
    of_mask = parts[3].sum_to_size(saved[5].shape) if wants_mask else None
    return *parts[:3], of_mask, None, None, None, None


def _draw_seed() -> Tensor:
    return torch.empty((), dtype=torch.int64, device="cpu").random_()


_TENSORS = "Tensor query, Tensor key, Tensor value"
_OPTIONS = "Tensor? mask, Tensor seed, float dropout, bool causal, float? scale"
_library = torch.library.Library("treadle", "FRAGMENT")
_library.define("draw_seed() -> Tensor", tags=[torch.Tag.nondeterministic_seeded])
_library.define(f"attention({_TENSORS}, {_OPTIONS}) -> (Tensor, Tensor)")
_library.define(
    f"attention_backward(Tensor output_gradient, {_TENSORS}, Tensor output, Tensor log_sum_exp,"
    f" {_OPTIONS}, bool of_mask) -> Tensor[]"
)
for _name, _real, _fake in (
    ("draw_seed", _draw_seed, lambda: torch.empty((), dtype=torch.int64, device="cpu")),
    ("attention", _forward, _outputs),
    ("attention_backward", _backward, _gradients),
):
    _library.impl(_name, _real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"treadle::{_name}", _fake, lib=_library)
torch.library.register_autograd(NAME, _differentiate, setup_context=_save, lib=_library)
draw_seed = torch.ops.treadle.draw_seed.default
