"""Products of two dense f32 factors, against PyTorch and oneDNN, each with its output given."""

import ctypes
import functools
import math
from collections.abc import Iterator

import numpy as np

from bench import arrays, contest, native
from bench.arrays import Array
from bench.benchdnn import Problem, WorkloadError
from bench.contest import Contender
from bench.report import Table
from bench.rivals import ONEDNN, PYTORCH
from bench.session import Session, Suite
from treadle._demo.timing import python_loop


def output_shape(problem: Problem) -> tuple[int, ...]:
    left, right = problem.factors
    if len(left) != len(right) or not 2 <= len(left) <= 8:
        raise WorkloadError(f"{problem.place}: expected as many sizes on each side, from 2 to 8")
    if 0 in left + right:
        raise WorkloadError(f"{problem.place}: a size is 0; expected 1 or more")
    leading = list(zip(left[:-2], right[:-2], strict=True))
    if left[-1] != right[-2] or any(min(pair) not in (1, max(pair)) for pair in leading):
        raise WorkloadError(f"{problem.place}: the sizes of {problem.shape} do not match")
    shape = *map(max, leading), left[-2], right[-1]
    problem.check_elements(max(map(math.prod, (left, right, shape))))
    return shape


def _treadle(left: Array, right: Array, output: Array, threads: int) -> Contender:
    from treadle import ops

    call = functools.partial(ops.matmul, left, right, out=output, threads=threads)
    return Contender(python_loop(call), lambda: [output])


def _pytorch(left: Array, right: Array, output: Array, threads: int) -> Contender:
    import torch

    torch.set_num_threads(threads)
    *factors, out = map(torch.from_numpy, (left, right, output))
    call = functools.partial(torch.matmul, *factors, out=out)
    return Contender(python_loop(call), lambda: [output])


def _onednn(left: Array, right: Array, output: Array, _threads: int) -> Contender:
    library = native.onednn()
    assert library is not None
    shapes = arrays.pointer(np.array([left.shape, right.shape, output.shape], np.int64))
    data = (ctypes.c_void_p * 3)(*(each.ctypes.data for each in (left, right, output)))
    job = native.Job(library, "bench_onednn_matmul", output.ndim, shapes, data)
    return Contender(job.loop, lambda: [output], job.detail)


def _prepare(problem: Problem) -> contest.Case:
    shape = output_shape(problem)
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
    title = "Matmul, f32, from Python, but oneDNN from C++"
    return contest.hold(session, title, session.problems("matmul"), _prepare)


SUITE = Suite(_run, rivals=[PYTORCH, ONEDNN])
