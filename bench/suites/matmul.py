"""Products of two dense f32 factors, against PyTorch and oneDNN, each with its output given."""

import ctypes
import functools
import math
from collections.abc import Iterator

import numpy as np

from bench import arrays, contest, native
from bench.report import Table
from bench.rivals import ONEDNN, PYTORCH
from bench.session import Session, Suite
from treadle._bench.contenders import Array, Contender
from treadle._bench.problem import Problem
from treadle._bench.product_sizes import matmul_shape
from treadle._bench.timing import python_loop


def _native(library: ctypes.CDLL, maker: str, *tensors: Array) -> Contender:
    shapes = arrays.pointer(np.array([each.shape for each in tensors], np.int64))
    data = (ctypes.c_void_p * 3)(*(each.ctypes.data for each in tensors))
    job = native.Job(library, maker, tensors[-1].ndim, shapes, data)
    return Contender(job.loop, lambda: [tensors[-1]], job.detail)


def _treadle(left: Array, right: Array, output: Array, _threads: int) -> Contender:
    return _native(native.treadle(), "bench_matmul", left, right, output)


def _pytorch(left: Array, right: Array, output: Array, threads: int) -> Contender:
    import torch

    torch.set_num_threads(threads)
    *factors, out = map(torch.from_numpy, (left, right, output))
    call = functools.partial(torch.matmul, *factors, out=out)
    return Contender(python_loop(call), lambda: [output])


def _onednn(left: Array, right: Array, output: Array, _threads: int) -> Contender:
    return _native(native.onednn(), "bench_onednn_matmul", left, right, output)


def prepare(problem: Problem) -> contest.Case:
    shape = matmul_shape(problem)
    left, right = (arrays.random(sizes, seed) for seed, sizes in enumerate(problem.factors))
    ours, pytorch, onednn = (
        lambda threads, way=way: [way(left, right, arrays.blank(shape), threads)]
        for way in (_treadle, _pytorch, _onednn)
    )
    return contest.Case(
        ours,
        {PYTORCH: pytorch, ONEDNN: onednn},
        expected=[left.astype(np.float64) @ right],
        flops=2.0 * math.prod(shape) * left.shape[-1],
        weight_bytes=right.nbytes,
    )


def _run(session: Session) -> Iterator[Table]:
    title = "Matmul, f32, from C++, but PyTorch from Python"
    return contest.run(session, title, session.problems("matmul"), prepare)


SUITE = Suite(_run, rivals=[PYTORCH, ONEDNN])
