"""What a compiled graph leaves to PyTorch, and how the two share memory."""

import threading

import pytest
import torch
from torch import nn

from compiling import check, compiled, computed_by_pytorch
from support import BF16_ERROR, assert_close, counting, mlp, run_python, runs
from treadle._bridge import internals
from treadle._compile.observe import observe
from treadle._native import Math


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def reasons(seen):
    return {node.op: node.reason for node in computed_by_pytorch(seen)}


@pytest.mark.slow
def test_the_backend_is_found_with_no_import():
    source = """
        import sys, torch
        assert "treadle" not in sys.modules
        layer = torch.compile(torch.nn.Linear(3, 2), backend="treadle", options={"freeze": True})
        with torch.no_grad():
            layer(torch.ones(4, 3))
        print(sys.modules["treadle._native"].call_counts())
    """
    assert run_python(source).strip() == "{'pack_program': 1, 'program': 1}"


@pytest.mark.parametrize(
    ("options", "message"),
    [({"frozen": True}, "the key 'frozen', expected one of"), ({"freeze": 1}, "freeze is 1")],
)
def test_bad_options(options, message):
    with pytest.raises(Exception, match=message):
        compiled(mlp(), **options)(torch.randn(2, 24))


def test_what_is_unsupported_runs_in_pytorch_with_a_reason():
    def mixed(x, deep):
        y = x.softmax(-1)
        return (
            y.cumprod(0).softmax(0),
            x.double().exp(),
            deep.sqrt(),
            y.abs() ** 0.3,
            (x.tanh() * 8).long(),
            torch.empty(3, device="meta").tanh().shape,
        )

    seen = check(compiled(mixed), mixed, torch.randn(4, 6), torch.rand([2] * 9), programs=2)
    assert (
        reasons(seen).items()
        >= {
            "aten.cumprod.default": "Treadle has no such operator",
            "aten.exp.default": "float64 is not supported",
            "aten.sqrt.default": "a tensor has more than 8 axes",
            "aten.pow.Tensor_Scalar": "it raises to the power 0.3",
            "aten.tanh.default": "its result is rounded to an integer",
        }.items()
    )


def test_another_device_is_pytorchs():
    with observe() as seen:
        assert compiled(mlp().to("meta"))(torch.empty(2, 24, device="meta")).shape == (2, 8)
    assert set(reasons(seen).values()) == {"a tensor is not a dense one on the CPU"}


def test_a_subclass_keeps_its_type():
    class Tagged(torch.Tensor):
        pass

    model, x = mlp(), torch.randn(2, 24).as_subclass(Tagged)
    output = compiled(model)(x)
    assert type(output) is Tagged
    assert_close(output, model(x))


def test_writes_to_a_part_of_a_tensor():
    def patched(x):
        y = x.softmax(-1)
        y[1:, ::2] = x.softmax(0)[1:, ::2]
        return y, y[1:].relu_()

    x = torch.randn(5, 6)
    with counting() as calls:
        actual = compiled(patched)(x)
    assert calls["program"] > 0
    for mine, theirs in zip(actual, patched(x), strict=True):
        assert_close(mine, theirs)


def test_sizes_that_depend_on_the_data():
    def chosen(x):
        y = x.softmax(-1)
        return y[x[:, 0] > 0].exp()

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        seen = check(compiled(chosen), chosen, torch.randn(9, 5))
    assert reasons(seen)["aten.exp.default"] == "a size depends on the data"


def test_little_work_is_left_to_pytorch():
    def little(x):
        return (x + 1).t()

    seen = check(compiled(little), little, torch.randn(3, 4), programs=0)
    assert reasons(seen) == {"aten.add.Tensor": "it is too little work for a program"}


def test_a_left_node_names_its_module():
    outer = nn.Sequential(nn.Sequential(nn.Linear(4, 4), nn.LogSigmoid()))
    seen = check(compiled(outer), outer, torch.randn(2, 4))
    assert [node.module for node in computed_by_pytorch(seen)] == ["0.1"]
    assert [step.label for step in seen.runs[0].steps] == ["0.0"]


def test_an_index_out_of_range_raises_as_in_pytorch():
    model = nn.Embedding(5, 4)
    fast = compiled(model)
    check(fast, model, torch.tensor([0, 4], dtype=torch.int32))
    check(fast, model, torch.tensor([[0, 4], [1, 1]]).t())
    for index in 5, -1:
        with pytest.raises(IndexError, match="index out of range"):
            fast(torch.tensor([[0, index], [1, 1]]).t())


def test_inputs_are_written_and_outputs_alias_as_in_eager():
    def aliasing(x, total):
        y, twin = x.softmax(-1), x.softmax(-1)
        total.add_(y)
        return y, y[1:].t(), twin, x[0], x.clone()

    x, total = torch.randn(3, 4), torch.ones(3, 4)
    with runs(program=1):
        y, view, twin, row, copy = compiled(aliasing)(x, total)
    expected = x.softmax(-1)
    assert_close(total, expected + 1)
    y.zero_()
    row.fill_(7)
    assert not view.any()
    assert_close(twin, expected)
    assert x[0, 0] == 7 != copy[0, 0]


def test_random_numbers_are_drawn_in_order():
    def noisy(x):
        return torch.rand_like(x.softmax(-1)).softmax(0) + torch.rand(x.shape) - torch.rand(x.shape)

    def seeded(function):
        return lambda x: (torch.manual_seed(1), function(x))[1]

    check(seeded(compiled(noisy)), seeded(noisy), torch.randn(3, 4), programs=2)


def test_outputs_are_new_on_each_call_and_have_eagers_strides():
    model = nn.Conv2d(3, 4, 3)
    fast = compiled(model, freeze=True)
    inputs = [torch.randn(2, 3, 6, 6) for _ in range(2)]
    inputs.append(inputs[0].contiguous(memory_format=torch.channels_last))
    with runs(program=3, pack_program=1):
        outputs = [fast(x) for x in inputs]
    for x, output in zip(inputs, outputs, strict=True):
        assert output.stride() == model(x).stride()
        assert_close(output, model(x))


def test_new_sizes_compile_and_pack_nothing():
    model = nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.MaxPool2d(2), nn.Flatten(2), nn.Softmax(-1))
    fast = compiled(model, dynamic=True, freeze=True)
    fast(torch.randn(2, 3, 20, 23))
    with torch.compiler.set_stance("fail_on_recompile"), runs(program=20):
        for size in range(12, 32):
            check(fast, model, torch.randn(2 + size % 3, 3, size, 50 - size))


def test_threads_share_a_program():
    model = mlp()
    fast, inputs, outputs = compiled(model, freeze=True), torch.randn(4, 64, 24).unbind(), {}
    fast(inputs[0])

    def work(place):
        with torch.no_grad():
            outputs[place] = [fast(inputs[place]) for _ in range(20)]

    threads = [threading.Thread(target=work, args=[place]) for place in range(4)]
    with runs(program=80):
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    for place, x in enumerate(inputs):
        assert_close(torch.stack(outputs[place]), model(x).expand(20, -1, -1))


def test_fast_math_is_read_on_each_call(matmul_switch):
    model, x = mlp(), torch.randn(5, 24)
    fast, expected = compiled(model, freeze=True), model(x)
    for setting, math in ("ieee", Math.f32), ("bf16", Math.fast), ("ieee", Math.f32):
        matmul_switch.fp32_precision = setting
        seen = check(fast, lambda _: expected, x, limit=BF16_ERROR)
        assert seen.runs[0].math == {math}
    seen = check(compiled(model, fast_math=True), model, x, limit=BF16_ERROR)
    assert seen.runs[0].math == {Math.fast}


def test_winograd_can_be_turned_off():
    model, x = nn.Conv2d(64, 64, 3, padding=1), torch.randn(1, 64, 28, 28)
    for winograd in True, False:
        seen = check(compiled(model, freeze=True, winograd=winograd), model, x, limit=2e-5)
        assert any("winograd" in step.kernel for step in seen.runs[0].steps) == winograd


def test_autocast_packs_the_original_weights():
    model, x = mlp(), torch.randn(5, 24)
    fast = compiled(model, freeze=True)
    with torch.autocast("cpu"), counting() as calls:
        for _ in range(2):
            seen = check(fast, model, x, limit=2 * BF16_ERROR)
    assert seen.runs[0].math == {Math.bf16}
    assert calls == {"pack_program": 2, "program": 2}


def test_bf16_is_pytorchs_on_a_cpu_with_amx(monkeypatch, matmul_switch):
    monkeypatch.setattr(internals, "has_amx", True)
    model, x = mlp(), torch.randn(5, 24)
    fast = compiled(model)
    check(fast, model, x)
    matmul_switch.fp32_precision = "bf16"
    assert "AMX" in reasons(check(fast, model, x, programs=0))["aten.addmm.default"]
    seen = check(fast, model.bfloat16(), x.bfloat16(), programs=0)
    assert "AMX" in reasons(seen)["aten.addmm.default"]
