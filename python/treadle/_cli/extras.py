"""The packages that only some commands need."""

import importlib.util
from collections.abc import Sequence

from treadle._bench.errors import BenchError


def require(command: str, packages: Sequence[str]) -> None:
    if missing := [name for name in packages if importlib.util.find_spec(name) is None]:
        needs, names = " and ".join(missing), " ".join(missing)
        raise BenchError(f"{command} needs {needs}; run: pip install {names}")
