"""One loaded model, called at size after size, gives ONNX Runtime's answer at each.

The sizes include those at which a guard flips, so a program that serves a call wrongly shows.
"""

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import treadle

GRAPHS = {
    "slices": """
        s = Shape(x)  last = Gather(s, two)  half = Div(last, two)  less = Sub(half, two)
        a = Slice(x, less, last, two)  b = Slice(x, minus, less, two, minus)
        c = Slice(x, one, most, one, two)  d = ReduceSum(c, one)
        y = Concat<axis=2>(a, b)  z = Identity(d)""",
    "reshape_with_zero": """
        s = Shape(x)  n = Gather(s, one)  m = Mod(n, two)  t = Concat<axis=0>(m, minus)
        y = Reshape(x, t)  z = Squeeze(x)""",
    "broadcast": """
        t = Transpose<perm=[0, 2, 1]>(x)  r = ReduceMax(t, two)  q = ReduceMin(x, two)
        u = Transpose<perm=[0, 2, 1]>(r)  y = Mul(u, q)  s = Shape(x)  z = Expand(q, s)""",
    "pad_by_sizes": """
        s = Shape(x)  n = Gather(s, two)  m = Sub(n, two)  k = Max(m, minus)
        p = Concat<axis=0>(k, one)  y = Pad(x, p, "", two)
        q = Concat<axis=0>(n, one)  z = Pad<mode="edge">(x, q, "", two)""",
    "if_on_a_size": """
        s = Shape(x)  n = Gather(s, one)  big = Greater(n, two)
        y = If(big) <then_branch = a() => (float[?, ?, ?] p) { p = Relu(x) },
                     else_branch = b() => (float[?, ?, ?] q) { q = Concat<axis=1>(x, x) }>
        z = Softmax<axis=1>(y)""",
    "if_on_data": """
        e = Exp(x)  m = ReduceSum<keepdims=0>(x)  zero = Constant<value_float=0.0>()
        up = Less(zero, m)
        y = If(up) <then_branch = a() => (float[?, ?, ?] p) { p = Identity(e) },
                    else_branch = b() => (float[?, ?, ?] q) { q = Transpose(x) }>
        z = Neg(e)""",
    "nonzero": """
        r = Relu(x)  i = NonZero(r)  j = Transpose(i)  y = GatherND(x, j)
        u = Neg(y)  z = ScatterND(x, j, u)""",
    "range_of_data": """
        a = Abs(x)  m = ReduceMax<keepdims=0>(a)  step = Constant<value_float=0.25>()
        y = Range(step, m, step)  s = Shape(y)  v = ConstantOfShape(s)  z = CumSum(v, minus)""",
    "function": """
        y = local.Twice<slope=0.5>(x)  z = local.Twice(y)""",
    "windows": """
        w = Unsqueeze(x, one)
        y = MaxPool<kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_UPPER">(w)
        z = AveragePool<kernel_shape=[2, 2], strides=[2, 1], pads=[1, 0, 1, 1], ceil_mode=1>(w)""",
    "resize": """
        w = Unsqueeze(x, one)  f = Constant<value_floats=[1.0, 1.0, 2.0, 1.5]>()
        y = Resize<mode="linear">(w, "", f)  z = Resize<nearest_mode="floor">(w, "", f)""",
    "split_and_rank": """
        d = Concat<axis=2>(x, x, x)  a, b = Split<axis=2, num_outputs=2>(d)
        y, i = TopK(a, two)  z = Tile(b, repeats)""",
}

FRAME = """
<ir_version: 9, opset_import: ["": 19, "local": 1]>
graph (float[batch, rows, columns] x) => (y, z)
<int64[1] one = {1}, int64[1] two = {2}, int64[1] minus = {-1}, int64[3] repeats = {2, 1, 3},
 int64[1] most = {9223372036854775807}> { BODY }
<domain: "local", opset_import: ["": 19]>
Twice<slope: float = 0.25>(a) => (c) { b = LeakyRelu<alpha: float = @slope>(a)  c = Add(b, b) }
"""


def both(text):
    data = onnx.parser.parse_model(text).SerializeToString()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    return treadle.load(data), onnxruntime.InferenceSession(data, options)


def assert_same(model, session, **inputs):
    for actual, expected in zip(model(**inputs).values(), session.run(None, inputs), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", GRAPHS)
def test_every_size(name):
    model, session = both(FRAME.replace("BODY", GRAPHS[name]))
    random = np.random.default_rng(0)
    for _ in range(60):
        shape = random.integers(1, [4, 6, 9])
        if name == "reshape_with_zero":
            shape[0] = 1
        for _ in range(2):
            assert_same(model, session, x=random.standard_normal(shape, np.float32))


def test_softmax_before_opset_13_joins_the_last_axes():
    model, session = both("""<ir_version: 6, opset_import: ["": 11]>
        graph (float[a, b, c] x) => (y, z) { y = Softmax(x)  z = LogSoftmax<axis=0>(x) }""")
    x = np.random.default_rng(0).standard_normal((2, 3, 4), np.float32)
    assert_same(model, session, x=x)
    np.testing.assert_allclose(model(x)["y"].sum((1, 2)), 1, rtol=1e-6)


def test_axes_of_one_name_may_differ():
    model, session = both("""<ir_version: 9, opset_import: ["": 19]>
        graph (float[n] a, float[n] b) => (y) { y = Concat<axis=0>(a, b) }""")
    for first, second in (3, 3), (3, 5), (0, 2), (4, 4):
        assert_same(model, session, a=np.ones(first, np.float32), b=np.zeros(second, np.float32))


@pytest.mark.parametrize(("operator", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("has_lengths", [False, True])
def test_recurrent_layers(operator, gates, direction, has_lengths):
    random, directions = np.random.default_rng(0), 1 + (direction == "bidirectional")

    def constant(name, *shape):
        values = ", ".join(f"{each:.3f}" for each in random.uniform(-1, 1, np.prod(shape)))
        return f"float{list(shape)} {name} = {{{values}}}"

    weights = {"w": (5 * gates, 3), "r": (5 * gates, 5), "b": (10 * gates,)}
    options = f'hidden_size=5, direction="{direction}"' + ", linear_before_reset=1" * (gates == 3)
    lengths = "lengths" if has_lengths else '""'
    model, session = both(f"""<ir_version: 9, opset_import: ["": 19]>
        graph (float[t, n, 3] x, int32[n] lengths, float[{directions}, n, 5] h) => (y, last)
        <{", ".join(constant(name, directions, *shape) for name, shape in weights.items())}>
        {{ y, last = {operator}<{options}>(x, w, r, b, {lengths}, h) }}""")
    for steps, batch in (4, 2), (1, 3), (6, 1):
        inputs = {
            "x": random.standard_normal((steps, batch, 3), np.float32),
            "lengths": random.integers(1, steps + 1, batch, np.int32),
            "h": random.standard_normal((directions, batch, 5), np.float32),
        }
        assert_same(model, session, **inputs)
    assert (len(model.profile(**inputs)) > 4) == has_lengths
