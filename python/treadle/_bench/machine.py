"""The CPU, its threads and its memory."""

import argparse
import contextlib
import functools
import os
import platform
import subprocess
from pathlib import Path


def cpu() -> str:
    listing = ""
    with contextlib.suppress(OSError, subprocess.CalledProcessError):  # Small images lack lscpu.
        listing = subprocess.check_output(
            ["lscpu"], text=True, env={**os.environ, "LC_ALL": "C"}, stderr=subprocess.DEVNULL
        )
    fields = {
        key.strip(): value.strip()
        for key, _, value in (line.partition(":") for line in listing.splitlines())
    }
    known = [f"{key} {fields[key]}" for key in ("CPU family", "Model") if key in fields]
    cpus = f"{len(os.sched_getaffinity(0))} logical CPUs"
    return ", ".join([fields.get("Model name", platform.machine()), *known, cpus])


@functools.cache
def memory_bytes() -> int:
    """The machine's, or the container's if that is less."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError, ValueError):  # No limit reads as "max".
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def thread_count(text: str) -> int:
    """An argument's type, for argparse."""
    if not text.isdecimal() or not 1 <= int(text) <= 256:
        raise argparse.ArgumentTypeError(f"{text!r} is not a count from 1 to 256")
    return int(text)
