"""Seeded shapes that no model was tuned for: odd sizes, powers of two, very thin and very wide."""

import itertools
import math
import random
from collections.abc import Callable, Iterator

from treadle._bench import benchdnn
from treadle._bench.problem import Problem

COUNT = 200
# In multiply-adds. Below the first, a call is all overhead; past the second, the reference is slow.
_LEAST_WORK, _MOST_WORK = 2e4, 4e8

# A problem's text, and its multiply-adds.
_Draw = tuple[str, float]


def problems(operator: str) -> list[Problem]:
    generator = random.Random(operator)
    texts = itertools.islice(_distinct(generator, _DRAWS[operator]), COUNT)
    return benchdnn.parse((f'{text}n"{operator}"' for text in texts), "random shapes")


def _distinct(generator: random.Random, draw: Callable[[random.Random], _Draw]) -> Iterator[str]:
    seen = set()
    while True:
        text, work = draw(generator)
        if _LEAST_WORK <= work <= _MOST_WORK and text not in seen:
            seen.add(text)
            yield text


def _size(generator: random.Random, most: int) -> int:
    """Even on a log scale. A third are powers of two, which alias in the cache, and a third odd."""
    size = most ** generator.random()
    return int(generator.choice([2 ** round(math.log2(size)), int(size) | 1, size]))


def _linear(generator: random.Random) -> _Draw:
    rows, inputs, outputs = (_size(generator, most) for most in (4096, 8192, 8192))
    return f"mb{rows}ic{inputs}oc{outputs}", rows * inputs * outputs


def _matmul(generator: random.Random) -> _Draw:
    batch, rows, depth, columns = (_size(generator, most) for most in (32, 2048, 2048, 2048))
    return f"{batch}x{rows}x{depth}:{batch}x{depth}x{columns}", batch * rows * depth * columns


def _rnn(generator: random.Random) -> _Draw:
    steps, batch, hidden, inputs = (_size(generator, most) for most in (64, 64, 1024, 1024))
    cell = generator.choice(["VANILLA_LSTM", "LBR_GRU"])
    text = f"--alg={cell} t{steps}mb{batch}sic{hidden}slc{inputs}"
    return text, 4 * steps * batch * hidden * (hidden + inputs)


def _conv(generator: random.Random) -> _Draw:
    batch, side, inputs, outputs = (_size(generator, most) for most in (8, 256, 1024, 1024))
    kernel, stride = generator.choice([1, 1, 3, 3, 3, 5, 7]), generator.choice([1, 1, 2])
    groups = 1
    if (kind := generator.random()) < 0.15:
        groups, inputs, outputs = inputs, 1, 1
    elif kind < 0.25:
        groups = generator.choice([2, 4, 8, 32])
    text = f"g{groups}mb{batch}ic{groups * inputs}ih{side}oc{groups * outputs}"
    pixels = batch * math.ceil(side / stride) ** 2
    work = pixels * groups * inputs * outputs * kernel**2
    # The images count too, so that a thin layer does not get a huge one.
    touched = 16 * groups * (batch * side**2 * inputs + pixels * outputs)
    return f"{text}kh{kernel}sh{stride}ph{kernel // 2}", max(work, touched)


_DRAWS = {"linear": _linear, "matmul": _matmul, "rnn": _rnn, "conv": _conv}
