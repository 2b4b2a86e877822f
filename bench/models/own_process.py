"""Measurements that need a fresh process."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from treadle._bench.errors import CannotRunError
from treadle._bench.problem import Problem


def run(module: str, problem: Problem, *arguments: str, **environment: str) -> Any:
    """The JSON that the module prints last. It gets the problem as its first argument."""
    printed = subprocess.run(
        [sys.executable, "-m", module, f'{problem.shape}n"{problem.name}"', *arguments],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
    )
    if printed.returncode:
        last_line = printed.stderr.strip().rpartition("\n")[2]
        raise CannotRunError(last_line or f"status {printed.returncode}")
    return json.loads(printed.stdout.splitlines()[-1])
