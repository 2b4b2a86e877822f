"""Draws a random model as Python source, with the calls to make of it."""

import math
import random
import re
from dataclasses import dataclass, field

import torch
from torch import nn

from compiling import with_seeded_statistics

CHANNELS, WIDTH = 4, 8
# Keeps the rounding errors of all values on one scale.
LARGEST = 30

# In these, `a` and `b` are tensors, `i` and `j` axes of `a`, `k` a count that follows from the
# sizes `n` and `m`, and `c` a number. Each is well conditioned, so that one tolerance fits all.
VIEWS = """
    {a}.transpose({i}, {j}); {a}.movedim({i}, {j}); {a}.flatten({i}); {a}.unsqueeze({i})
    {a}.reshape(-1, {a}.shape[-1]); {a}.view({a}.shape); {a}.squeeze({i}); {a}.select({i}, -1)
    {a}[..., ::2]; {a}[:, 1:]; {a}[:1]; {a}[..., :0]; {a}[..., {k}:]; {a}[:{k}]; {a}[..., -{k}:, :]
    {a}.expand(2, *{a}.shape); {a}.expand_as({b}); {a}.contiguous(); {a}.detach()
    {a}.split(3, {i})[-1]; {a}.split(64, {i})[0]; {a}.chunk(2, {i})[0]; {a}.unbind({i})[0]
    {a}.split([1, {a}.shape[{i}] - 1], {i})[1]; {a}.narrow({i}, {a}.shape[{i}] // 2, 1)
"""
ELEMENTWISE = """
    {a} + {b}; {a} - {b}; {a} * {b}; {a} / ({b}.abs() + 1); {a}.add({b}, alpha=0.3); -{a}
    {a} + {c}; {c} - {a}; {a} * {c}; {a} * {k}; {a} / (m + 0.5); {a} ** 2; {a}.maximum({b})
    {a}.relu(); {a}.tanh(); {a}.sigmoid(); {a}.clamp(-0.3, 0.7); ({a}.abs() + 1).rsqrt()
    f.silu({a}); f.leaky_relu({a}, 0.1); f.elu({a}); f.hardswish({a}); f.glu({a}, {i})
    {a}.masked_fill(mask, {c}); torch.where(mask, {a}, {b}); {a} * mask; {a}.sin()
    {a}.bfloat16(); {a}.float(); {a}.clone(); {a} * torch.full((), {c}, dtype=torch.bfloat16)
    {a} + torch.zeros_like({b}); torch.full_like({a}, {c}); {a} + torch.arange({a}.shape[-1])
    {a} + torch.rand({a}.shape); {a}.addcmul({a}, {b}); {a}.tanh().exp(); f.mish({a})
"""
# Floats are compared only as they were given, since a rounding error could flip the answer.
INTEGERS = """
    {a} * (y > {c}); {a}.masked_fill(x <= y, {c}); {a} + (x != x); {a} * (~mask | (y < 0))
    {a} * mask.logical_xor(y >= {c}); {a} + mask.cumsum(0); {a} - (mask.int() * 3 - {k}) // 2
    {a} + torch.arange({k}, {k} + {a}.shape[-1]) % 3; {a} * (y * 2).long().clamp(-2, 1)
    {a} + torch.full((), {k}); {a} / (mask.sum() + 1); {a}.tril({k}); {a}.triu(-1); {a}.cos()
    {a} * torch.cat([mask[3:], ~mask[:3]]); {a} + torch.where(mask, {k}, -1).abs()
    {a}.index_select({i}, mask.long()); {a}[..., mask.long() - 1]; {a}[mask.long(), -mask.int()]
    {a}.gather({i}, torch.ones_like({a}, dtype=torch.long)); {a}[-mask.long(), :, mask.long()]
"""
REARRANGEMENTS = """
    torch.cat([{a}, {b}], {i}); torch.cat([{a}], {i}); torch.stack([{a}, {b}], {i})
    torch.cat([part.relu() for part in {a}.split(5, {i})], {i}); {a}.roll(1, {i}); {a}.flip({i})
    {a}.repeat(*[1] * ({a}.dim() - 1), 2); f.pad({a}, (1, {k})); f.pad({a}, ({k}, 0, 0, -1))
    f.pad({a}, (1, 1, 1, 0), "replicate"); f.pad({a}, (2, 1), "reflect"); f.pixel_shuffle({a}, 2)
    f.interpolate({a}, scale_factor=1.5); f.interpolate({a}, ({k} + 1, 5), mode="bilinear")
"""
SUMS = """
    {a}.softmax({i}); {a}.log_softmax({i}); {a}.sum({i}); {a}.mean({i}, keepdim=True); {a}.mean()
    {a}.var({i}); {a}.var(({i}, {j}), correction=0); {a}.norm(dim={i}); {a}.cumsum({i})
    f.layer_norm({a}, {a}.shape[-1:], eps=0.5); f.rms_norm({a}, {a}.shape[-1:], eps=0.5)
    f.group_norm({a}, 2, eps=0.5); f.max_pool1d({a}, 2); f.max_pool2d({a}, 2, ceil_mode=True)
    f.avg_pool2d({a}, 3, 2, 1); f.adaptive_avg_pool2d({a}, 1); f.instance_norm({a}, eps=0.5)
"""
LAYERS = """
    self.linear({a}); self.linear({a}) + {b}; self.linear({a}).relu(); self.conv1d({a})
    self.conv2d({a}); self.norm2d(self.conv2d({a})); self.norm1d({a}); self.norm2d({a})
    {a} @ {b}.mT; {a}.mT @ {b}; {a} @ self.linear.weight; {a} * self.linear.bias; {a} + self.state
    f.scaled_dot_product_attention({a}, {b}, {b}); f.conv_transpose2d({a}, self.conv2d.weight)
    torch.baddbmm({b}, {a}, {a}.mT @ {a}, beta={c}, alpha=0.1); f.embedding(mask.long(), {a})
    self.linear(self.linear({a}).tanh()); self.conv2d(f.pad({a}, (1, 0, 0, 2))).clamp(0, 1)
"""
WRITES = """
    {a}.add_({b}); {a}.mul_({c}); {a}.relu_(); {a}.copy_({b}); {a}[..., 1:].zero_()
    {a}.select({i}, 0).fill_({c}); {a}.masked_fill_(mask, {c}); {a}[:{k}].tanh_()
    self.state.add_({a}.detach().mean())
"""
COUNTS = """
    n; m // 2; (m + 1) % 3; -(m // -2); int((n - m) / 2); int(m * 0.1 * 10); math.ceil(m / 3)
    int(m / (n + 1) * 2); round(m / 2); max(m - 3, 0); int(m ** 0.5); math.floor((n - m) * 0.3)
"""
NUMBERS = 0.0, -0.0, 0.1, -1.7, 1, 2


def _templates(text):
    return [each.strip() for line in text.strip().splitlines() for each in line.split(";")]


_KINDS = {VIEWS: 3, ELEMENTWISE: 3, INTEGERS: 2, REARRANGEMENTS: 1, SUMS: 2, LAYERS: 3, WRITES: 2}


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(WIDTH, WIDTH)
        self.conv1d = nn.Conv1d(CHANNELS, CHANNELS, 3, padding=1)
        self.conv2d = nn.Conv2d(CHANNELS, CHANNELS, (1, 3), padding=(0, 1))
        self.norm1d, self.norm2d = nn.BatchNorm1d(CHANNELS), nn.BatchNorm2d(CHANNELS)
        self.register_buffer("state", torch.randn(WIDTH))


# From this seed on, the narrow type is float16.
FIRST_F16_SEED = 1_000_000


@dataclass
class RandomGraph:
    seed: int
    sizes: list[tuple[int, int]]  # The `n` and `m` of each call.
    dtype: torch.dtype
    autocast: bool
    trains: bool
    has_special_values: bool
    statements: list[str] = field(default_factory=list)  # Each gives the next of `v0`, `v1`, ...
    results: list[str] = field(default_factory=list)
    narrow: torch.dtype = torch.bfloat16  # Of casts and autocast.

    def source(self, results=None):
        lines = ["n, _, m, _ = x.shape"]
        lines += [f"v{place} = {each}" for place, each in enumerate(self.statements)]
        lines += [f"return [{', '.join(results or self.results)}]"]
        return "\n    ".join(["def forward(self, x, y, mask):", *lines])

    def model(self, results=None):
        """The same weights each time."""
        scope = {"torch": torch, "math": math, "f": nn.functional}
        exec(self.source(results), scope)
        torch.manual_seed(self.seed)
        model = type("Model", (Layers,), {"forward": scope["forward"]})()
        return with_seeded_statistics(model).to(self.dtype).requires_grad_(self.trains)

    def inputs(self, n, m):
        """The same values and strides each time, and the leaves that they come from."""
        draw = random.Random(self.seed)
        torch.manual_seed(self.seed)
        leaves, inputs = [], []
        for shape in (n, CHANNELS, m, WIDTH), (CHANNELS, m, WIDTH):
            leaf, axes = torch.randn(shape, dtype=self.dtype), tuple(range(len(shape)))
            if self.has_special_values and leaf.numel():
                leaf.view(-1)[draw.randrange(leaf.numel())] = draw.choice(
                    [math.nan, math.inf, -math.inf]
                )
            leaves.append(leaf.requires_grad_(self.trains))
            order = draw.choice([axes, axes, (0, *axes[2:], 1), draw.sample(axes, len(axes))])
            # Some lie inside a wider tensor.
            start = draw.choice([0, 0, 0, 3])
            memory = torch.empty_permuted((*shape[:-1], start + WIDTH), order, dtype=self.dtype)
            inputs.append(memory[..., start:].detach().copy_(leaf))
        return [*inputs, torch.rand(WIDTH) < 0.5], leaves


def random_graph(seed):
    draw = random.Random(seed)
    sizes = [(draw.randint(2, 5), draw.randint(2, 11)) for _ in range(2)]
    if draw.random() < 0.4:
        sizes.insert(draw.randrange(3), draw.choice([(0, 3), (1, 5), (3, 1), (1, 1), (2, 0)]))
    dtype = torch.bfloat16 if draw.random() < 0.15 else torch.float32
    autocast, trains = draw.random() < 0.1, draw.random() < 0.25
    graph = RandomGraph(seed, sizes, dtype, autocast, trains, not trains and draw.random() < 0.3)
    if seed >= FIRST_F16_SEED:
        graph.narrow = torch.float16
        graph.dtype = torch.float32 if autocast or draw.random() < 0.2 else torch.float16
    ranks, length = {"x": 4, "y": 3}, draw.randint(4, 12)
    while len(graph.statements) < length:
        (kind,) = draw.choices(list(_KINDS), list(_KINDS.values()))
        template, name = draw.choice(_templates(kind)), f"v{len(graph.statements)}"
        # Tracing drops a draw that nothing reads, so a second one would get other numbers.
        if "rand" in template and "rand" in graph.source(["x"]):
            continue
        for _ in range(4):  # Most templates fit only some operands.
            graph.statements.append(_filled(template, ranks, draw, graph.narrow))
            if (rank := _rank_if_valid(graph, [*ranks, name])) is not None:
                ranks[name] = rank
                break
            graph.statements.pop()
    graph.results = [name, *draw.choices(list(ranks), k=3), draw.choice(_templates(COUNTS))]
    return graph


def _filled(template, ranks, draw, narrow):
    if narrow is torch.float16:
        template = template.replace(".bfloat16()", ".half()").replace("bfloat16", "float16")
    a, b = draw.choices(list(ranks), [1.5**place for place in range(len(ranks))], k=2)
    i, j = (draw.randrange(-ranks[a], ranks[a]) if ranks[a] else 0 for _ in range(2))
    count = f"({draw.choice(_templates(COUNTS))})"
    return template.format(a=a, b=b, i=i, j=j, k=count, c=draw.choice(NUMBERS))


def _rank_if_valid(graph, names):
    """Of the last value. None unless eager runs the graph at all sizes, with moderate values."""
    model = graph.model(names)
    for sizes in graph.sizes:
        try:
            with torch.autocast("cpu", graph.narrow, enabled=graph.autocast):
                *_, result = values = model(*graph.inputs(*sizes)[0])
            if graph.trains:
                sum(each.sum() for each in values).backward()
        except (RuntimeError, IndexError, ValueError):
            return None
        if result.numel() > 20_000 or (result[result.isfinite()].abs() > LARGEST).any():
            return None
        # PyTorch deprecates writes to an expanded tensor, and its tracing refuses them.
        if re.search(r"_\(", graph.statements[-1]) and 0 in result.stride():
            return None
    return result.dim()
