"""Signals during a compiled call."""

import functools
import signal

import pytest
import torch

from compiling import compiled
from support import runs
from treadle._compile import runner


def powers(x):
    for _ in range(24):
        x = x @ x
    return x


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_a_call_and_leaves_the_program_usable(threads, request):
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads)
    fast, small, large = compiled(powers, dynamic=True), torch.eye(64), torch.eye(2048)
    fast(small)

    def interrupt(_number, frame):
        # A slow machine may not have reached the Program yet.
        if frame.f_code is runner._run.__code__:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02, 0.02)
    try:
        with runs(), pytest.raises(KeyboardInterrupt):
            fast(large)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    with runs(program=1):
        assert torch.equal(fast(small), small)
