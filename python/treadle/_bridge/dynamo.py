"""Lets `torch.compile` into Treadle's recurrent layers.

Dynamo refuses every instance of `nn.LSTM`, `nn.GRU` and `nn.RNN`, subclasses too. Its `allow_rnn`
setting is per thread, and would also unroll the stock layers, so it is lifted for Treadle's alone,
and for the stock ones while Treadle's backend compiles them. Should these private names change, the
layers run outside the graph, and a test fails.
"""

import inspect
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_BUILDER = "torch._dynamo.variables.builder"

# Whether to let a module in, from Dynamo's tracer and the module.
_Admits = Callable[[Any, object], bool]


def admit_to_dynamo(admits: _Admits) -> None:
    """Importing Dynamo takes seconds, so this waits until something else does."""
    if _BUILDER in sys.modules:
        _admit(sys.modules[_BUILDER], admits)
    else:
        sys.meta_path.insert(0, _AdmitOnImport(admits))


class _AdmitOnImport:
    def __init__(self, admits: _Admits) -> None:
        self._admits = admits

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _BUILDER or (spec := PathFinder.find_spec(name, path, target)) is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_admit(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == _BUILDER:
                _admit(module, self._admits)

        loader.exec_module = execute_and_admit
        return spec


def _admit(builder: Any, admits: _Admits) -> None:
    try:
        wrap = builder.VariableBuilder.wrap_module
        with builder.config.patch(allow_rnn=True):
            is_lifted = builder.config.allow_rnn
    except (AttributeError, KeyError):
        return
    if not is_lifted or len(inspect.signature(wrap).parameters) != 2:
        return

    def wrap_module(self: Any, value: object) -> object:
        if not admits(getattr(self, "tx", None), value):
            return wrap(self, value)
        with builder.config.patch(allow_rnn=True):
            return wrap(self, value)

    builder.VariableBuilder.wrap_module = wrap_module
