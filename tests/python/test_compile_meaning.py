"""A compiled graph keeps Python's and PyTorch's meaning where a plain translation would not."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional as f

import treadle
from compiling import check, compiled, computed_by_pytorch, twins, with_seeded_statistics
from support import BF16_ERROR, assert_close, counting, mlp, runs
from treadle._compile.observe import observe


class Sized(nn.Module):
    def __init__(self, arithmetic):
        super().__init__()
        self.arithmetic = arithmetic

    def forward(self, x):
        count = self.arithmetic(*x.shape)
        padded = f.pad(x, (count, 9)).softmax(-1)
        return padded, count, padded.shape[1]


def check_sizes(arithmetic, shapes):
    fast, stock = twins(Sized(arithmetic))
    for shape in shapes:
        x = torch.randn(shape)
        with runs(program=1):
            actual, *numbers = fast(x)
        expected, *expected_numbers = stock(x)
        assert numbers == expected_numbers
        assert_close(actual, expected)


@pytest.mark.parametrize(
    ("arithmetic", "telling_shape"),
    [
        (lambda n, m: int(m / n * 100), (50, 29)),  # 57
        (lambda n, m: int((n - m) / 2), (4, 7)),  # -1
        (lambda n, m: math.ceil(n * 0.1 * 10), (3, 5)),  # 4
        (lambda n, m: round(n / 2) + int(m**0.5), (5, 8)),  # 4
        (lambda n, m: n // 2 // -3, (7, 5)),  # -1
    ],
)
def test_arithmetic_on_sizes_is_pythons_in_one_graph(arithmetic, telling_shape):
    graphs = torch._dynamo.utils.counters["stats"]
    before = graphs["unique_graphs"]
    check_sizes(arithmetic, [(6, 11), telling_shape])
    assert graphs["unique_graphs"] == before + 1


def test_floor_division_and_remainder_of_floats_are_pythons():
    check_sizes(lambda n, m: int(n // 0.1) + int(m * 0.3 % 1 * 10), [(2, 5), (3, 6)])


def test_other_backends_trace_sizes_as_before():
    compiled(lambda x: x.softmax(0))(torch.ones(3))
    seen = []

    def backend(gm, _):
        seen.extend(str(node.meta["example_value"]) for node in gm.graph.output_node().args[0])
        return gm.forward

    torch.compile(lambda x: int(len(x) * 0.5 * 4), backend=backend, dynamic=True)(torch.ones(3))
    assert seen[0].startswith("TruncToInt(2.0*")


@torch.no_grad()
@pytest.mark.parametrize(
    "cut", [lambda y: y.split(64, 1), lambda y: y.chunk(1), lambda y: y.split([3])]
)
def test_a_split_into_one_part(cut):
    layer = nn.Linear(8, 8)

    def joined(x):
        y = layer(x)
        return torch.cat([part.softmax(-1) for part in cut(y)]), cut(layer(-x))[0].softmax(0) + y

    assert computed_by_pytorch(check(compiled(joined), joined, torch.randn(3, 8))) == []


@pytest.fixture(scope="module")
def ticket():
    """An operator with a state that it does not declare. Gives it and its calls."""
    calls = []

    @torch.library.custom_op("treadle_tests::ticket", mutates_args=())
    def take(x: torch.Tensor) -> torch.Tensor:
        calls.append(None)
        return torch.full_like(x, len(calls))

    take.register_fake(torch.empty_like)
    return take, calls


def test_unknown_operators_are_not_merged_or_reordered(ticket):
    take, calls = ticket

    def tickets(x):
        first = take(x.softmax(-1))
        return torch.stack([first, take(x), take(x), take(torch.ones(x.shape))]).mean((1, 2))

    fast = compiled(tickets)
    calls.clear()
    with runs(program=4):
        assert fast(torch.randn(2, 4)).tolist() == [1, 2, 3, 4]
        assert fast(torch.randn(2, 4)).tolist() == [5, 6, 7, 8]


REFUSED = {
    "mm": lambda x, half: x @ half,
    "bmm": lambda x, half: x[None] @ half[None],
    "addmm": lambda x, half: torch.addmm(half, x, x),
    "addmm's shape": lambda x, half: torch.addmm(x, x[:1], x),
    "addmm's unused bias": lambda x, half: torch.addmm(x[0, :3], x, x, beta=0),
    "linear": lambda x, half: f.linear(x, x, half[0]),
    "conv": lambda x, half: f.conv1d(x, half[..., None]),
    "output padding": lambda x, half: f.conv_transpose1d(x, x[..., None], output_padding=1),
    "layer_norm": lambda x, half: f.layer_norm(x, (6,), half[0]),
    "group_norm": lambda x, half: f.group_norm(x, 2, half[0]),
    "batch_norm": lambda x, half: f.batch_norm(x, half[0], half[1]),
    "attention": lambda x, half: f.scaled_dot_product_attention(*[x[None, None]] * 3, half),
    "avg_pool3d": lambda x, half: f.avg_pool3d(half[None, None], 1).softmax(0),
    "embedding": lambda x, half: f.embedding(x, x),
    "a large number": lambda x, half: half.masked_fill(x > 0, -3.4e38).softmax(0),
}


@pytest.mark.parametrize(
    ("name", "trains"),
    [(name, False) for name in REFUSED] + [(name, True) for name in ("mm", "addmm", "linear")],
)
def test_what_pytorch_refuses_is_refused(name, trains):
    x = torch.rand(6, 6, requires_grad=trains)
    for function in REFUSED[name], compiled(REFUSED[name]):
        with pytest.raises(RuntimeError):
            function(x, x.detach().bfloat16())


def test_norms_of_bf16_take_f32_parameters():
    def norms(x, gain):
        return f.layer_norm(x, (6,), gain, gain), f.batch_norm(x, gain, gain)

    x = torch.randn(6, 6).bfloat16()
    assert (
        computed_by_pytorch(check(compiled(norms), norms, x, torch.rand(6), limit=BF16_ERROR)) == []
    )


def test_results_have_eagers_strides():
    norm = with_seeded_statistics(nn.BatchNorm1d(4))

    def results(sequences, images):
        filled = sequences.softmax(0).mT
        filled.masked_fill_(filled > 0.5, 0)
        return [
            *(norm(sequences), norm(sequences).view(-1), f.max_pool1d(sequences, 2), filled),
            *(images.roll(1, 2), images.roll(3, 2), f.pad(images, (1,) * 6, "replicate")),
        ]

    inputs = torch.randn(2, 6, 4).mT, torch.randn(2, 3, 5, 4).permute(0, 3, 1, 2)
    with torch.no_grad(), counting() as calls:
        pairs = list(zip(compiled(results)(*inputs), results(*inputs), strict=True))
    assert calls["program"]
    for actual, expected in pairs:
        assert actual.stride() == expected.stride()
        assert_close(actual, expected)


@pytest.mark.parametrize(
    ("make", "programs"),
    [(lambda: torch.randn(4, 6).t(), 1), (lambda: torch.randn(6, 9)[:, 1::2], 0)],
)
def test_a_view_of_a_strided_input_that_was_written_to(make, programs):
    def written(x):
        x.masked_fill_(x > 0, 1).add_(x.softmax(0))
        return x[len(x) // 2 :]

    torch.manual_seed(0)
    expected = written(make())
    torch.manual_seed(0)
    with observe() as seen:
        actual = compiled(written, dynamic=True)(make())
    assert len(seen.runs) == programs
    assert actual.stride() == expected.stride()
    assert_close(actual, expected)


def test_a_part_of_a_written_input_that_needs_a_gradient_is_a_view():
    x = torch.ones(2, 3, requires_grad=True).clone()
    with observe() as seen:
        row = compiled(lambda x: x.mul_(2).unbind()[1])(x)
    assert "view of an input" in seen.left[0].reason
    x.detach().zero_()
    assert not row.any()


def test_a_write_through_an_expansion_replaces_a_nan():
    def cleared(x):
        y = x.log()
        y.expand(1, -1).split(2, 1)[0].zero_()
        return y

    with observe() as seen:
        assert compiled(cleared)(torch.tensor([-1.0, 0, 1])).tolist() == [0, 0, 0]
    assert seen.left[0].reason == "it writes to an expanded tensor"


def test_a_power_through_an_expansion_replaces_an_infinity():
    def squared(x):
        y = x.log()
        view = y.expand(1, -1)
        view **= 2
        return y

    with observe() as seen:
        assert compiled(squared)(torch.tensor([0.0, 1])).tolist() == [torch.inf, 0]
    assert seen.left[0].reason == "it writes to an expanded tensor"


def assert_same_bits(function, *inputs):
    with observe() as seen:
        results = compiled(function)(*inputs)
    assert len(seen.runs) == 1
    assert computed_by_pytorch(seen) == []
    for place, (actual, expected) in enumerate(zip(results, function(*inputs), strict=True)):
        assert actual.dtype is expected.dtype
        assert torch.equal(actual, expected), place
        assert torch.equal(actual.signbit(), expected.signbit()), place


def test_numbers_are_rounded_to_bf16_where_eager_rounds_them():
    def constants(x, half, mask, scalar, counts):
        return [
            *(x * torch.full((), 55.4256, dtype=torch.bfloat16), x + torch.full_like(half, 0.1)),
            *(half + 0.1, 257 - half, half * 0.1, half / 0.3, half * scalar, scalar * half),
            *(half + counts, x * half.masked_fill(mask, 0.1), x * half.clamp(-0.1, 0.3)),
            *(x * torch.where(mask, half, scalar), (half * half).float()),
        ]

    x, counts = torch.randn(999), torch.randint(250, 999, (999,))
    assert_same_bits(constants, x, x.flip(0).bfloat16(), x > 0, torch.tensor(0.1), counts)


def test_zeros_keep_their_signs():
    def signed(x):
        return -x, x * -0.0, torch.full_like(x, -0.0) * x, x.abs()

    def outer(x):
        return [x[:, None, None] @ -x[:, None, None].abs()]

    x = torch.tensor([0.0, -0.0, 1, -1]).repeat(1100)
    assert_same_bits(signed, x)
    assert_same_bits(outer, x)


@pytest.mark.parametrize("dynamic", [False, True])
def test_variances_of_large_values(dynamic):
    def spreads(x):
        return x.var(-1), x.var(0, correction=0), x.var(), x.std(-1), torch.var_mean(x, -1)[0]

    fast, x = compiled(spreads, dynamic), torch.randn(8, 1000)
    for values in x + 1e6, x * 1e18, x * 1e-15:
        seen = check(fast, lambda x: [each.float() for each in spreads(x.double())], values)
        assert "aten.var.correction" not in [node.op for node in seen.left]


def test_the_norm_of_one_value_does_not_overflow():
    assert_same_bits(lambda x: [x.norm(dim=1)], torch.randn(5000, 1) * 1e30)


@pytest.mark.parametrize("padded", [False, True])
def test_an_encoder_layer_adds_a_float_mask_to_its_scores(padded):
    fast, stock = twins(nn.TransformerEncoderLayer(16, 4, 24, dropout=0, batch_first=True))
    padding = torch.zeros(2, 5).masked_fill(torch.arange(5) > torch.tensor([[4], [2]]), -math.inf)
    arguments = torch.randn(2, 5, 16), torch.randn(5, 5), padding if padded else None
    check(fast, stock.train(), *arguments)


@pytest.mark.parametrize("norm_first", [False, True])
def test_an_encoder_layer_follows_autocast(norm_first):
    layer = nn.TransformerEncoderLayer(16, 4, 24, batch_first=True, norm_first=norm_first)
    with torch.autocast("cpu"):
        seen = check(*twins(layer), torch.randn(2, 5, 16), limit=2 * BF16_ERROR)
    assert seen.packed_bytes > 0


class Precise(nn.Sequential):
    def forward(self, x):
        x = self[0](x)
        with torch.autocast("cpu", enabled=False):
            return self[1](x.float())


@pytest.mark.parametrize("forward_casts", [False, True])
@pytest.mark.parametrize("backward_casts", [False, True])
def test_a_layer_outside_autocast_has_f32_gradients(forward_casts, backward_casts):
    model = Precise(nn.Identity(), nn.Linear(32, 32))
    exact, x, incoming = copy.deepcopy(model[1]).double(), *torch.randn(2, 16, 32)
    exact(x.double()).backward(incoming.double())
    with runs(program=2):
        with torch.autocast("cpu", enabled=forward_casts):
            output = compiled(model)(x)
        with torch.autocast("cpu", enabled=backward_casts):
            output.backward(incoming)
    assert_close(model[1].weight.grad, exact.weight.grad)


@pytest.mark.parametrize("kind", ["frozen", "swapped", "trainable"])
def test_dual_tensors_keep_their_tangents(kind):
    model, (x, tangent) = mlp().requires_grad_(kind == "trainable"), torch.randn(2, 3, 24)
    twin = copy.deepcopy(model)
    fast = compiled(treadle.optimize(twin, freeze=True) if kind == "swapped" else twin)
    for _ in range(2):
        with counting() as calls:
            fast(x)
        assert calls
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x, tangent)
            assert_close(*(forward_ad.unpack_dual(each(dual)).tangent for each in (fast, model)))


def test_interpolation_is_differentiated_under_torch_func():
    def enlarge(x):
        return f.interpolate(x, scale_factor=2.0, mode="bilinear")

    def derivatives(x, tangent):
        gradient = torch.func.grad(lambda x: enlarge(x).square().sum())(x)
        return torch.func.jvp(enlarge, (x,), (tangent,))[1].softmax(-1), gradient

    def by_duals(x, tangent):
        with forward_ad.dual_level():
            dual = enlarge(forward_ad.make_dual(x, tangent))
            return forward_ad.unpack_dual(dual).tangent.softmax(-1)

    inputs = torch.randn(2, 1, 2, 4, 4).unbind()
    for function in derivatives, by_duals:
        with counting() as calls:
            results = compiled(function)(*inputs)
        assert calls["program"]
        for actual, expected in zip(results, function(*inputs), strict=True):
            assert_close(actual, expected)
