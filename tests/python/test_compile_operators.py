"""Each translation gives eager's answer. Compiling is the cost, so a graph holds many."""

import pytest
import torch
from torch import nn
from torch.nn import functional as f

import treadle
from compiling import check, compiled, computed_by_pytorch, with_seeded_statistics
from support import BF16_ERROR, F32_ERROR, assert_close


def arithmetic(x, y):
    positive = x.abs() + 0.5
    return [
        *(x + y, x - y, x * y, x / (y * y + 1), 2 - x, x.add(y, alpha=3), x.sub(2, alpha=0.5), -x),
        *(positive.sqrt(), positive.rsqrt(), positive.log(), positive.reciprocal(), x.exp()),
        *(positive**exponent for exponent in (-2, -1, -0.5, 0.5, 1, 2, 3, 4)),
        *(x.erf(), x.maximum(y), x.minimum(y), x.addcmul(x, y, value=2)),
        *(x.clamp(-0.5, 1), x.clamp(min=0.1), x.clamp_min(-1), x.clamp_max(0.3)),
    ]


def activations(x, y):
    plain = f.relu, f.relu6, f.gelu, f.silu, f.mish, f.hardswish, f.hardsigmoid, f.elu, f.selu
    return [
        *(function(4 * x) for function in (*plain, f.glu, torch.tanh, torch.sigmoid)),
        *(f.gelu(x, approximate="tanh"), f.leaky_relu(x, 0.2), f.prelu(x, y[:, 0, 0])),
    ]


def shapes(x, y):
    x = x.softmax(-1)
    views = [
        *(x.permute(2, 0, 3, 1), x.transpose(1, -1), x.flatten(1), x.mT.reshape(-1), x[0, 0].t()),
        *(x[:, 1:], x[..., -3:], x[:, :, 1:-1:2], x[..., -99:], x[:, -1], x[1, :, 2]),
        *(x[:, None], x[:1].squeeze(), y.expand(x.shape), x.detach()),
        *(*x.split([2, 4], 1), *x[:2, 0].unbind(0)[:1]),
    ]
    return [
        *(view * 2 for view in views),
        *(torch.cat([x, x.new_ones(x.shape), x[:, :1]], 1), torch.stack([x, -x], -1)),
        *(x.repeat(1, 2, 1, 3), x.roll(2, 1), x.mT.contiguous(), x.clone(), y.clone()),
        x + torch.full_like(x, 3) + torch.zeros(1, dtype=x.dtype),
    ]


def sums(x, y):
    gain, shift = y[:, 0, 0], y[:, 0, 1]
    return [
        *(x.softmax(-1), x.softmax(1), x.log_softmax(-2), x.mean(), x.abs().sum()),
        *(x.mean(-1), x.mean((2, 3), keepdim=True), x.sum(1), x.sum((0, 2)), f.normalize(x)),
        *(f.layer_norm(x, x.shape[-1:], y[0, 0], y[1, 0]), f.layer_norm(x, x.shape[-2:])),
        *(f.rms_norm(x, x.shape[-1:], y[0, 0], 1e-6), x.var(-1, unbiased=False)),
        *(f.group_norm(x, 2, gain, shift), f.group_norm(x, 3)),
        f.batch_norm(x, shift, gain * gain + 0.5, gain, shift),
    ]


def pools(x, y):
    return [
        *(f.max_pool2d(x, 2), f.max_pool2d(x, 3, 2, 1), f.max_pool2d(x, 3, 2, ceil_mode=True)),
        *(f.max_pool2d(x, (2, 3), 1, (1, 0), 2), f.max_pool2d(x[0], 2), f.max_pool1d(x[0], 3, 2)),
        *(f.avg_pool2d(x, 2), f.avg_pool2d(x, 3, 2, 1), f.avg_pool2d(x, 3, 2, 1, True)),
        *(f.avg_pool2d(x, 3, 2, 1, True, False), f.avg_pool1d(x[0], 4, 3, 2, True)),
        *(f.max_pool3d(x[None], 2, 1, 1), f.avg_pool3d(x.float(), 2, 2, 1, True, False)),
        *(f.adaptive_avg_pool2d(x, 1), f.adaptive_avg_pool2d(x, (1, None))),
    ]


def fixed_windows(x, y):
    return [
        *(f.adaptive_avg_pool2d(x, (3, 4)), f.adaptive_max_pool2d(x, (1, 2)), x.var(1)),
        *(f.instance_norm(x, weight=y[:, 0, 0]), f.pixel_shuffle(x[:, :4], 2), *x.chunk(2, -1)[0]),
    ]


def pads_and_resizes(x, y):
    return [
        *(f.pad(x, (1, 2)), f.pad(x, (0, -1, 2, 1, 1, 0), value=0.5)),
        *(f.pad(x, (2, 1, 1, 3), mode) for mode in ("reflect", "replicate")),
        *(f.interpolate(x, scale_factor=2, mode=mode) for mode in ("nearest", "bilinear")),
        *(f.interpolate(x, (7, 19), mode=mode) for mode in ("nearest-exact", "bilinear")),
        f.interpolate(x, scale_factor=1.5, mode="bilinear", align_corners=True),
        f.interpolate(x[0], scale_factor=2.5, mode="linear"),
    ]


def products(x, y):
    a, b = x[0, 0], x[0, 1]
    keys = x[:, :2, 1:]
    return [
        *(a @ b.t(), x @ x.mT, a.addmm(a @ b.t(), b, beta=2, alpha=0.5), a.addmm(a, b.t() @ b)),
        *(x[0].baddbmm(x[0] @ x[1].mT, x[1]), x[0, :, :, :1] @ x[1, :, :1]),
        f.scaled_dot_product_attention(x, x, x, is_causal=True, scale=0.3),
        f.scaled_dot_product_attention(x, x, x, y[..., :1].expand(-1, -1, x.shape[2]), scale=0.1),
        f.scaled_dot_product_attention(x, keys, keys, enable_gqa=True, scale=0.2),
    ]


FAMILIES = [arithmetic, activations, shapes, sums, pools, fixed_windows, pads_and_resizes, products]


def operands(shape=(2, 6, 9, 40), dtype=torch.float32):
    return torch.randn(shape, dtype=dtype), torch.randn(shape[1], 1, shape[3], dtype=dtype)


@pytest.mark.parametrize("family", FAMILIES)
def test_translations(family):
    fast = compiled(family)
    assert computed_by_pytorch(check(fast, family, *operands())) == []


@pytest.mark.slow
@pytest.mark.parametrize("family", [each for each in FAMILIES if each is not fixed_windows])
def test_translations_with_symbolic_sizes(family):
    fast = compiled(family)
    for shape in (3, 6, 9, 40), (4, 6, 14, 40), (5, 6, 11, 40):
        assert computed_by_pytorch(check(fast, family, *operands(shape))) == []


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_translations_in_bf16(family):
    # Eager rounds after each operator, and so may err as much as Treadle, the other way.
    seen = check(compiled(family), family, *operands(dtype=torch.bfloat16), limit=2 * BF16_ERROR)
    assert computed_by_pytorch(seen) == []


def test_masks_and_integers_mix_with_floats():
    def masked(x, mask, counts):
        x = x.softmax(-1)
        return x.masked_fill(mask, -2), torch.where(mask, x, 1), x * mask, x / counts, x / len(x)

    fast = compiled(masked, dynamic=True)
    for rows in 5, 7:
        x = torch.randn(rows, 33)
        seen = check(fast, masked, x, torch.randn(33) > 0, torch.randint(1, 9, (rows, 1)))
        assert computed_by_pytorch(seen) == []


def test_slices_at_symbolic_places():
    def cut(x, y):
        x, count = x.softmax(-1), len(y)
        return x[count:] * 2, x[-count:] * 2, x[count - 1] * 2, x[: len(x) // 2] * 2

    fast = compiled(cut, dynamic=True)
    for rows, count in (9, 4), (20, 3):
        check(fast, cut, torch.randn(rows, 6), torch.empty(count))


class Layers(nn.ModuleList):
    """Each takes the input that has as many axes as it needs."""

    def forward(self, inputs):
        return [layer(x) for layer, x in zip(self, inputs, strict=True)]


def check_layers(cases, swapped, limit=F32_ERROR):
    model = with_seeded_statistics(Layers(layer for layer, _ in cases))
    inputs = [torch.randn(shape) for _, shape in cases]
    with torch.no_grad():
        expected = model(inputs)
    fast = compiled(treadle.optimize(model, freeze=True) if swapped else model)
    seen = check(fast, lambda _: expected, inputs, limit=limit)
    assert computed_by_pytorch(seen) == []
    assert (seen.packed_bytes > 0) == swapped


@pytest.mark.parametrize("swapped", [False, True])
def test_layers(swapped):
    images = 2, 6, 9, 8
    cases = [
        (nn.Linear(8, 5), images),
        (nn.Linear(8, 5, bias=False), (8,)),
        (nn.Conv1d(6, 4, 3, 2, 1), (2, 6, 11)),
        (nn.Conv2d(6, 6, (3, 2), dilation=2, groups=3, bias=False), images),
        (nn.Conv2d(6, 4, 3, padding=1, padding_mode="reflect"), images),
        (nn.Conv3d(2, 3, 2), (1, *images)),
        (nn.ConvTranspose2d(6, 4, 3, 2, 1, 1, groups=2), images),
        (nn.utils.parametrizations.weight_norm(nn.Conv1d(6, 4, 3)), (2, 6, 11)),
        (nn.Sequential(nn.ConvTranspose2d(6, 4, 2, 2), nn.BatchNorm2d(4), nn.ReLU()), images),
        (nn.BatchNorm1d(8), (5, 8)),
    ]
    check_layers(cases, swapped, 2 * F32_ERROR)


@pytest.mark.parametrize("swapped", [False, True])
def test_recurrent_layers(swapped):
    cases = [
        (nn.LSTM(6, 8, 2, batch_first=True, bidirectional=True), (2, 5, 6)),
        (nn.LSTM(6, 8, proj_size=4, bias=False), (5, 2, 6)),
        (nn.GRU(6, 8), (5, 6)),
        (nn.RNN(6, 8, nonlinearity="relu"), (5, 2, 6)),
    ]
    cells = [(nn.LSTMCell(6, 8), (2, 6)), (nn.GRUCell(6, 8), (6,))]
    check_layers(cases + cells if swapped else cases, swapped)


def test_a_linear_on_rows_with_no_common_stride_is_packed():
    layer = nn.Linear(8, 5).requires_grad_(False)
    model = nn.Sequential(nn.Softmax(-1), layer)
    model[0].register_forward_hook(lambda _, __, output: output.mT)
    assert check(compiled(model, freeze=True), model, torch.randn(3, 8, 4)).packed_bytes > 0


def test_the_transformer_layers_of_pytorch():
    first = nn.TransformerEncoderLayer(16, 4, 24, batch_first=True).eval()
    second = nn.TransformerEncoderLayer(16, 2, 24, 0, "gelu", batch_first=True, norm_first=True)
    attention = nn.MultiheadAttention(16, 4, batch_first=True).eval()
    second.eval()

    def layers(x, padding, causal):
        x = second(first(x, src_key_padding_mask=padding), src_mask=causal)
        fewer = x[:, :3]
        return (
            attention(x, x, x, key_padding_mask=padding),
            attention(x, x, x, need_weights=False)[0],
            attention(fewer, x, x, average_attn_weights=False),
        )

    padding = torch.arange(7) >= torch.tensor([[7], [4]])
    causal = torch.ones(7, 7, dtype=torch.bool).triu(1)
    seen = check(compiled(layers, freeze=True), layers, torch.randn(2, 7, 16), padding, causal)
    assert not [node for node in seen.left if "attention" in node.op or "layer" in node.op]


def test_interpolation_that_needs_a_gradient_stays_pytorchs():
    def enlarge(x):
        return f.interpolate(x, scale_factor=2, mode="bilinear").square().sum()

    x = torch.randn(1, 2, 3, 3, requires_grad=True)
    assert_close(*(torch.autograd.grad(each(x), x)[0] for each in (compiled(enlarge), enlarge)))
