"""What the backend gives to `aot_compile`, which saves it with Dynamo's code and guards."""

import pickle
from collections.abc import Callable
from importlib import import_module
from typing import Any

from treadle import _native
from treadle._compile import internals
from treadle._compile.errors import UnsupportedError
from treadle._compile.lowering import stored_graph
from treadle._compile.options import Options


class Precompiled(internals.SerializableCallable):  # type: ignore[misc]
    def __init__(self, run: Callable[..., Any], stored: bytes | str, options: Options) -> None:
        """`stored` is the graph, or why it cannot be stored."""
        self._run, self._stored, self._options = run, stored, options

    def __call__(self, *inputs: Any) -> Any:
        return self._run(*inputs)

    @classmethod
    def serialize_compile_artifacts(cls, compiled: "Precompiled") -> bytes:
        if isinstance(compiled._stored, str):
            raise UnsupportedError(f"Treadle cannot save this graph: {compiled._stored}")
        return pickle.dumps((_native.version(), compiled._stored, vars(compiled._options)))

    @classmethod
    def deserialize_compile_artifacts(cls, data: bytes) -> "Precompiled":
        version, stored, settings = pickle.loads(data)
        if version != _native.version():
            raise RuntimeError(
                f"the function was compiled by Treadle {version}, and this is"
                f" {_native.version()}: compile it again"
            )
        import_module("treadle._compile.backend")  # It defines the operators that graphs name.
        options = Options(**settings)
        run = stored_graph.restore(stored, options)
        return cls(lambda *inputs: run(inputs), stored, options)
