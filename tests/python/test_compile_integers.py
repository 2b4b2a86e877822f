"""Integers and bools in a Program have PyTorch's meaning, to the bit."""

import math
import operator

import pytest
import torch
from torch.nn import functional as f

from compiling import compiled, computed_by_pytorch
from treadle._compile.observe import observe

COMPARISONS = operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge


def in_a_program(function, dynamic=None):
    """A softmax joins the results, since integer work alone is left to PyTorch."""
    return compiled(lambda *given: (torch.ones(2).softmax(0), *function(*given)), dynamic)


def check_exactly(fast, function, *given):
    """Returns what PyTorch computed."""
    with observe() as seen:
        _, *actual = fast(*given)
    assert len(seen.runs) == 1, seen.left
    for place, (mine, theirs) in enumerate(zip(actual, function(*given), strict=True)):
        message = f"result {place}"
        torch.testing.assert_close(
            mine, theirs, rtol=0, atol=0, equal_nan=True, check_stride=True, msg=message
        )
    return computed_by_pytorch(seen)


def operands(rows=5, columns=7):
    x = torch.randint(-8, 8, (3, rows, columns)) / 2
    x[0, 0, :4] = torch.tensor([math.nan, math.inf, -0.0, 0.1])
    whole = torch.randint(-9, 9, (columns, rows)).t()
    whole[0, :3] = torch.tensor([2**62 + 1, -(2**63), 2**24 + 1])
    return x, whole, torch.rand(rows, 1) < 0.5


def comparisons(x, whole, mask):
    pairs = [
        *(
            (x, 0.1),
            (x.bfloat16(), 0.1),
            (x.half(), x),
            (x, whole),
            (whole, 2**62),
            (whole, 2.0**24),
        ),
        *((whole.int(), whole[0, 0]), (whole.byte(), whole.char()), (mask, whole), (mask, True)),
        *((whole, len(whole)), (x.bfloat16(), x[0, 0, 3])),
    ]
    return [compare(*pair) for pair in pairs for compare in COMPARISONS]


def logic(x, whole, mask):
    other = whole > 0
    return [
        *(mask & other, mask | other, mask ^ other, ~mask, mask + other, mask * other, mask | True),
        *(whole & 6, whole | mask, whole ^ whole[0], ~whole, ~whole.byte(), x.logical_not()),
        *(x.logical_and(whole), whole.logical_or(mask), whole.logical_xor(x)),
        *(
            torch.where(mask, whole, 3),
            torch.where(other, mask, False),
            whole.masked_fill(mask, -1),
        ),
        *(x.tril(), x.triu(2), whole.tril(-1), other.triu(len(whole) - 6)),
    ]


def arithmetic(_, whole, mask):
    small, count = whole.char(), len(whole)
    return [
        *(
            whole + 1,
            whole - small,
            3 - whole,
            whole * whole,
            small * 100,
            whole.add(small, alpha=3),
        ),
        *(-whole, whole.abs(), whole + mask, whole * count, small + whole[0, 0], small.byte() * 2),
        *(whole // 4, whole % 4, whole.fmod(4), whole.div(3, rounding_mode="trunc"), small // 3),
        *(
            whole // count,
            whole % count,
            whole.clamp(-2, 3),
            whole.clamp(3, -2),
            whole.clamp_max(count),
        ),
        *(whole.maximum(small), small.minimum(whole[0, 0]), whole.cumsum(0), mask.cumsum(0)),
        *(
            small.cumsum(-1, dtype=torch.int8),
            small.sum(0),
            mask.sum(),
            whole.sum(-1, keepdim=True),
        ),
    ]


def casts_and_fills(x, whole, mask):
    count, finite = len(whole), x[1:]
    return [
        *(x.bool(), finite.long(), (finite * 1.5).int(), finite.bfloat16().long(), whole.bool()),
        *(
            whole.float(),
            whole.bfloat16(),
            whole.short(),
            mask.half(),
            mask.long(),
            whole.char() / 2,
        ),
        *(whole + torch.arange(count)[:, None], torch.arange(9, -count, -2) * 2, finite.cumsum(1)),
        *(torch.arange(2.0, count) * 2, torch.arange(count, 2 * count, dtype=torch.int32) * 2),
        *(whole + torch.full((1,), 2**53 + 1), mask & torch.ones(1, dtype=torch.bool)),
        *(whole * torch.full((), count), x * torch.scalar_tensor(count), whole + torch.tensor(4)),
        *(torch.cat([whole, mask], 1), torch.cat([whole, x[0]]), torch.stack([mask, ~mask])),
        *(whole.t()[1:, ::2] + 1, mask.expand(-1, 3).reshape(-1) + 1, mask.repeat(2, 2)),
    ]


def lookups(x, whole, mask):
    places, signed = whole % 3, whole.fmod(3).contiguous()
    return [
        *(
            f.embedding(places, x[0]),
            f.embedding(places.int(), whole),
            x.index_select(-1, places[1]),
        ),
        *(mask.index_select(0, places[0, 0]), x[signed], x[:, signed], x[..., signed[1].int()]),
        *(x[signed, signed[0]], x[:, signed[:, :1], signed[1]], x[signed[1], :, signed[2]]),
        *(mask[signed, 0], whole.gather(0, places), whole.gather(-1, places[:2, :3])),
        *(x.gather(1, places.expand(2, -1, -1)), whole[0].gather(0, places[1])),
    ]


@pytest.mark.parametrize("family", [comparisons, logic, arithmetic, casts_and_fills, lookups])
@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_translations(family, dynamic):
    fast = in_a_program(family, dynamic)
    for sizes in (5, 7), (9, 300) if dynamic else (5, 7):
        assert check_exactly(fast, family, *operands(*sizes)) == []


@pytest.mark.parametrize(
    ("look_up", "wrong"),
    [
        (lambda x, at: f.embedding(at, x), (-1, 3)),
        (lambda x, at: x.index_select(1, at), (-1, 4)),
        (lambda x, at: x.gather(1, at[None]), (-1, 4, 2**62)),
        (lambda x, at: x[at], (-4, 3)),
        (lambda x, at: x[at * 0, at], (-5, 4)),
    ],
)
def test_an_index_out_of_range_raises_eagers_error(look_up, wrong):
    def function(x, at):
        return [look_up(x, at)]

    fast, x = in_a_program(function), torch.randn(3, 4)
    for index in wrong:
        with pytest.raises((IndexError, RuntimeError)) as expected:
            function(x, torch.tensor([1, index]))
        with pytest.raises(expected.type, match="out of"):
            fast(x, torch.tensor([1, index]))
        assert check_exactly(fast, function, x, torch.tensor([1, 2])) == []


def test_transposed_indices_give_eagers_strides():
    def function(x, at):
        return [x[at]]

    check_exactly(in_a_program(function), function, torch.randn(3, 4), torch.randint(3, (5, 6)).t())


def test_division_by_zero_raises():
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        in_a_program(lambda a, b: [a // b])(torch.tensor([4, 5]), torch.tensor([2, 0]))


def test_logarithmic_buckets_are_eagers():
    def buckets(distances):
        return [
            (torch.log(distances.float() / near) / math.log(far / near) * count).long()
            for near, far, count in ((8, 128, 8), (16, 128, 16), (80, 800, 80), (1, 1000, 3))
        ]

    assert check_exactly(in_a_program(buckets), buckets, torch.arange(1, 20_000)) == []


def test_sines_are_within_one_unit_at_any_size():
    scales = 10.0 ** torch.arange(-6, 12)[:, None]
    turns = torch.arange(1024) * 577 * (math.pi / 2)
    special = torch.tensor([0.0, math.inf, math.nan, 3e38]).repeat(256)
    x = torch.cat([torch.randn(len(scales), 1024) * scales, turns[None], special[None]])
    with observe() as seen:
        _, *results = in_a_program(lambda x: [x.sin(), x.cos()])(x)
    assert computed_by_pytorch(seen) == []
    for actual, exact in zip(results, (x.double().sin(), x.double().cos()), strict=True):
        torch.testing.assert_close(actual.double(), exact, rtol=2**-23, atol=0, equal_nan=True)


def test_scalar_work_on_a_large_tensor_is_left_to_pytorch():
    def function(x):
        return [x > 0, x[0] > 0]

    left = check_exactly(in_a_program(function), function, torch.randn(300, 300))
    assert [node.reason for node in left] == ["PyTorch is faster on so many elements"]


def test_integer_work_alone_is_left_to_pytorch():
    with observe() as seen:
        compiled(lambda whole: whole * 2 > 5)(torch.arange(10_000))
    assert {node.reason for node in seen.left} == {"it has no work for the vector kernels"}
