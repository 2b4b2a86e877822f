"""What the sizes of an inner product and of a matmul mean."""

import math

from treadle._bench.errors import UnsupportedError, WorkloadError
from treadle._bench.problem import Problem

_MOST_AXES = 8


def linear_sizes(problem: Problem) -> tuple[int, int, int]:
    """Rows, input features and output features."""
    problem.check_keys(required=("ic", "oc"), optional=("mb", "id", "ih", "iw"))
    problem.check_positive()
    given = problem.sizes
    # As in benchdnn, a height alone means a square, and a depth alone a cube.
    depth = given.get("id", 1)
    height = given.get("ih", 1 if "iw" in given else depth)
    width = given.get("iw", height)
    rows, inputs, outputs = (
        given.get("mb", 2),
        math.prod([given["ic"], depth, height, width]),
        given["oc"],
    )
    problem.check_elements(max(rows * inputs, rows * outputs, inputs * outputs))
    return rows, inputs, outputs


def matmul_shape(problem: Problem) -> tuple[int, ...]:
    """Of the output."""
    if not problem.factors:
        raise WorkloadError(problem.place, "expected two shapes, as in 4x5:5x6")
    if "grouped" in problem.options:
        raise UnsupportedError(problem.place, "a grouped matmul")
    if problem.options.get("encoding", "").strip(":,"):
        raise UnsupportedError(problem.place, "a sparse matmul")
    left, right = problem.factors
    if len(left) != len(right) or len(left) < 2:
        raise WorkloadError(problem.place, "expected as many sizes on each side, and 2 or more")
    if len(left) > _MOST_AXES:
        raise UnsupportedError(problem.place, f"a matmul with over {_MOST_AXES} axes")
    if 0 in left + right:
        raise UnsupportedError(problem.place, "a size is 0; expected 1 or more")
    leading = list(zip(left[:-2], right[:-2], strict=True))
    if left[-1] != right[-2] or any(min(pair) not in (1, max(pair)) for pair in leading):
        raise WorkloadError(problem.place, f"the sizes of {problem.shape} do not match")
    shape = *map(max, leading), left[-2], right[-1]
    problem.check_elements(max(map(math.prod, (left, right, shape))))
    return shape
