"""The entry point that `torch.compile(backend="treadle")` finds."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule

from treadle._compile import training
from treadle._compile.options import Options
from treadle._compile.recurrent import keep_recurrent_layers_whole

keep_recurrent_layers_whole()


def backend(
    gm: GraphModule, example_inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    settings = Options.parse(options)

    def swap_operators(graph: GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        return training.swap_operators(graph, settings)

    compiled: Callable[..., Any] = aot_autograd(fw_compiler=swap_operators)(gm, example_inputs)
    return compiled
