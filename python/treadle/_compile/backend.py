"""The entry point that `torch.compile(backend="treadle")` finds."""

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.fx import GraphModule

from treadle._compile import internals, training
from treadle._compile.inference import compile_inference
from treadle._compile.interpolation import keep_interpolation_whole
from treadle._compile.options import Options
from treadle._compile.recurrent import keep_recurrent_layers_whole
from treadle._compile.tracing import keep_image_sizes_free

keep_recurrent_layers_whole()
keep_image_sizes_free()


def backend(
    gm: GraphModule, example_inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    settings = Options.parse(options)

    def for_inference(graph: GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        return compile_inference(graph, settings)

    def for_training(graph: GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        return training.swap_operators(graph, settings)

    def for_forward(graph: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        if settings.freeze:
            _warn_of_gradients()
        return for_training(graph, inputs)

    keep_interpolation_whole(gm)
    compiled: Callable[..., Any] = internals.aot_autograd(
        inference_compiler=for_inference, fw_compiler=for_forward, bw_compiler=for_training
    )(gm, example_inputs)
    return compiled


@functools.cache
def _warn_of_gradients() -> None:
    warnings.warn(
        "a model that was compiled with freeze needs gradients, so it runs layer by layer;"
        " for inference, call it under torch.no_grad()",
        stacklevel=1,
    )
