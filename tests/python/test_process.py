"""Treadle as a guest in a process: imports, threads, the GIL, forks and the cache."""

import importlib.metadata
import sys
import threading

import numpy as np
import pytest

import treadle
from support import run_python
from treadle import ops


def test_arrays_need_neither_torch_nor_ml_dtypes():
    run_python(
        """
        import sys, numpy, treadle
        ones = numpy.ones((2, 2), "f")
        assert (treadle.ops.linear(ones, ones) == 2).all()
        assert treadle.isa() == "portable"
        assert not {"torch", "ml_dtypes"} & set(sys.modules)
        try:
            treadle.ops.linear(ones, treadle.ops.pack_linear(ones, dtype="bfloat16"))
            sys.exit("a bfloat16 result needs ml_dtypes")
        except TypeError as error:
            assert "pass `out`" in str(error)
        """,
        TREADLE_MAX_ISA="portable",
    )


@pytest.mark.parametrize("imports", ["treadle, torch", "torch, treadle"])
def test_eager_use_shares_pytorchs_openmp_and_imports_no_compiler(imports):
    run_python(f"""
        import {imports}, pathlib, re, sys
        model = treadle.optimize(torch.nn.Linear(256, 256))
        model(torch.randn(256, 256)).sum().backward()
        with torch.autocast("cpu"):
            treadle.optimize(model, freeze=True)(torch.randn(256))
        torch.ops.treadle.linear(torch.randn(256), model.weight)
        assert treadle._native.call_counts()["linear"] == 2
        assert not {{"torch._dynamo", "transformers"}} & set(sys.modules)
        maps = pathlib.Path("/proc/self/maps").read_text()
        runtimes = set(re.findall(r"/\\S*/lib[gi]?omp[^/\\s]*", maps))
        assert len(runtimes) == 1, runtimes
    """)


def test_threads_can_change_after_first_use_and_a_fork_still_works():
    run_python("""
        import os, signal, torch, treadle
        torch.set_num_threads(1)
        model, x = treadle.optimize(torch.nn.Linear(512, 512), freeze=True), torch.randn(512, 512)
        expected = model(x).numpy()

        def threads_started(count):
            torch.set_num_threads(count)
            before = set(os.listdir("/proc/self/task"))
            assert (model(x).numpy() == expected).all()
            return len(set(os.listdir("/proc/self/task")) - before)

        assert [threads_started(count) for count in (1, 2, 4)] == [0, 1, 2]
        if os.fork() == 0:
            signal.alarm(60)
            same = (model(x).numpy() == expected).all()
            os._exit(0 if same and treadle._native.call_counts()["pack_linear"] == 1 else 1)
        assert os.wait()[1] == 0
    """)


def test_pytorch_runs_in_a_child_after_the_parent_has_packed_on_many_threads():
    run_python("""
        import os, signal, torch, treadle
        torch.set_num_threads(2)
        layers = torch.nn.Linear(1024, 1024), torch.nn.GELU()
        model = treadle.optimize(torch.nn.Sequential(*layers), freeze=True)
        for _ in range(2):
            if os.fork() == 0:
                signal.alarm(60)
                model(torch.randn(128, 1024))
                os._exit(treadle._native.call_counts()["pack_linear"] - 1)
            assert os.wait()[1] == 0
            model(torch.randn(128, 1024))
    """)


def test_the_gil_is_released():
    ones = np.ones((512, 512), np.float32)
    packed, out = ops.pack_linear(ones), np.empty_like(ones)
    stop, finished = threading.Event(), []

    def work():
        while len(finished) < 500 and not stop.is_set():
            finished.append(ops.linear(ones, packed, out=out, threads=1))

    # Python itself now never takes the GIL from the worker: only the extension can give it up.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        worker = threading.Thread(target=work)
        worker.start()
        stop.set()
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert 0 < len(finished) < 500


def test_the_cache_can_be_read_bounded_and_cleared():
    ones, limit = np.ones((3, 3), np.float32), treadle.cache_stats().limit
    treadle.clear_cache()
    packed = ops.pack_linear(ones)
    ops.linear(ones, ones)
    stats = treadle.cache_stats()
    assert (stats.entries, stats.misses, stats.hits) == (1, 1, 1)
    try:
        treadle.set_cache_limit(0)
        assert treadle.cache_stats().entries == 0
        assert (ops.linear(ones, packed) == 3).all()
    finally:
        treadle.set_cache_limit(limit)
    with pytest.raises(ValueError, match="bytes is -1"):
        treadle.set_cache_limit(-1)


def test_version_and_public_names():
    assert treadle.__version__ == importlib.metadata.version("treadle")
    assert [name for name in dir(treadle) if not name.startswith("_")] == sorted(treadle.__all__)
    assert all(getattr(treadle, name) for name in treadle.__all__)
