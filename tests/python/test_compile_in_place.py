"""`optimize(compile=True)` reaches the forwards that users call, and keeps the model usable."""

import contextlib
import copy
import inspect
import io

import pytest
import torch
import transformers
from torch import nn

import treadle
from compiling import MODEL_ERROR, compiled, no_compiling, twins
from support import assert_close, mlp, run_python, runs
from treadle._compile import graphs, structure
from treadle._compile.observe import observe

pytestmark = pytest.mark.filterwarnings("error:.*stay with PyTorch")
PRODUCTS = ("mm", "linear", "conv", "attention", "rnn")
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@contextlib.contextmanager
def on_programs(calls=1):
    """Programs run in the block, at least so many, and leave no product to PyTorch."""
    with observe() as seen:
        yield seen
    assert len(seen.runs) >= calls
    assert [node for node in seen.left if any(name in node.op for name in PRODUCTS)] == []


def bert(layers=1):
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 48}
    return transformers.BertModel(
        transformers.BertConfig(vocab_size=50, num_hidden_layers=layers, **sizes)
    )


def sentences(count, length):
    mask = torch.arange(length) < torch.randint(1, length + 1, (count, 1))
    return {"input_ids": torch.randint(50, mask.shape), "attention_mask": mask.long()}


@pytest.mark.slow
def test_sentences_of_any_size_share_a_graph():
    ours, stock = twins(bert())
    assert inspect.signature(ours.forward) == inspect.signature(stock.forward)
    assert (type(ours), list(ours.state_dict())) == (type(stock), list(stock.state_dict()))
    ours(**sentences(4, 4))
    with no_compiling():
        for sizes in (2, 9), (7, 32), (3, 2), (16, 100):
            inputs = sentences(*sizes)
            with on_programs():
                assert_close(ours.forward(**inputs)[0], stock(**inputs)[0], MODEL_ERROR)


def test_images_of_any_size_share_a_graph():
    ours, stock = twins(nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU()))
    ours(torch.randn(1, 3, 8, 8))
    x = torch.randn(1, 3, 90, 120)  # PyTorch would pick another kernel.
    with no_compiling(), on_programs():
        assert_close(ours(x), stock(x), MODEL_ERROR)


def test_generate_runs_programs_for_the_prompt_and_for_decoding():
    config = transformers.GPT2Config(
        vocab_size=50, n_layer=1, n_embd=32, n_head=2, initializer_range=0.5
    )
    config.bos_token_id = config.eos_token_id = None
    ours, stock = twins(transformers.GPT2LMHeadModel(config))

    def check(length, new):
        prompt = torch.randint(50, (1, length))
        with on_programs(new) as seen:
            tokens = ours.generate(prompt, max_new_tokens=new, do_sample=False)
        assert torch.equal(tokens, stock.generate(prompt, max_new_tokens=new, do_sample=False))
        return len(seen.runs)

    for_prompt = check(5, 1)
    assert check(5, 4) >= for_prompt + 3
    with no_compiling():
        check(9, 12)


class Config:
    shift = 0.0


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.factor, self.offsets = nn.Linear(24, 8), 2.0, [0.0]
        self.config = Config()

    def forward(self, x):
        x = x + self.config.shift + hasattr(self, "extra")
        return self.inner(x) * self.factor + self.offsets[0] + self.training

    def embed(self, x):
        return self.inner(x)


class Negated(nn.Linear):
    def forward(self, x):
        return -super().forward(x)


CHANGES = {
    "setting": lambda model: setattr(model, "factor", 3.0),
    "list": lambda model: model.offsets.insert(0, 5.0),
    "mode": lambda model: model.train(),
    "hook": lambda model: model.inner.register_forward_hook(lambda _, x, y: y + 1),
    "class": lambda model: setattr(model.inner, "__class__", Negated),
    "forward": lambda model: setattr(model.inner, "forward", lambda x: x[:, :8]),
    "bias": lambda model: setattr(model.inner, "bias", None),
    "module": lambda model: setattr(model, "inner", nn.Tanh()),
    "parameter": lambda model: setattr(model.inner, "bias", nn.Parameter(torch.ones(8), False)),
    "data": lambda model: model.inner.weight.data.mul_(2),
    "vector": lambda model: model.inner.bias.data.add_(1),
    "element": lambda model: model.inner.weight.detach()[3, 5].add_(1),
    "element of data": lambda model: model.inner.weight.data[3, 5].add_(1),
    "memory": lambda model: setattr(model.inner.weight, "data", torch.ones(8, 24)),
    "shape": lambda model: setattr(model.inner.bias, "data", torch.ones(1)),
    "attribute": lambda model: setattr(model, "extra", 1.0),
    "buffer": lambda model: model.register_buffer("extra", torch.ones(8)),
    "nested": lambda model: setattr(model.config, "shift", 1.0),
    "dict": lambda model: setattr(model, "__dict__", {**vars(model), "factor": 3.0}),
    "nested dict": lambda model: setattr(model.config, "__dict__", {"shift": 1.0}),
    "weights": lambda model: model.load_state_dict(
        {name: tensor + 1 for name, tensor in model.state_dict().items()}
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_after_the_first_call_is_seen(change):
    (ours, stock), x = twins(nn.Sequential(Scaled())), torch.randn(3, 24)
    with on_programs():
        for _ in range(3):  # To pack, to find what was packed, and to recall it.
            before = ours(x)
    for model in ours, stock:
        CHANGES[change](model[0])
    assert_close(ours(x), stock(x))
    assert not torch.equal(before, ours(x))


@pytest.mark.parametrize("change", CHANGES)
@torch.no_grad()
def test_torch_compile_sees_that_change_too(change):
    model, x = nn.Sequential(Scaled()).eval(), torch.randn(3, 24)
    fast = compiled(model, freeze=True)
    with on_programs():
        before = fast(x)
    CHANGES[change](model[0])
    assert_close(fast(x), model(x))
    assert not torch.equal(before, fast(x))


@pytest.mark.parametrize("part", ["__code__", "__defaults__", "cell"])
def test_a_change_inside_a_function_is_seen(part):
    shift = 1.0

    def finish(y, factor=2.0):
        return y * factor + shift

    model, x = nn.Linear(24, 8), torch.randn(3, 24)
    model.register_forward_hook(lambda _, x, y: finish(y))
    ours, stock = twins(nn.Sequential(model))
    before = ours(x)
    if part == "cell":
        shift = 5.0
    else:
        setattr(finish, part, getattr(lambda y, factor=3.0: y * factor - shift, part))
    assert_close(ours(x), stock(x))
    assert not torch.equal(before, ours(x))


def test_a_hook_on_all_modules_runs(monkeypatch):
    monkeypatch.setattr(graphs, "_MAX_STRUCTURES", 0)
    (ours, stock), x = twins(mlp()), torch.randn(3, 24)
    ours(x)
    with nn.modules.module.register_module_forward_hook(lambda _, x, y: y + 1):
        assert_close(ours(x), stock(x))
    with on_programs():
        assert_close(ours(x), stock(x))


class Outer(nn.Module):
    def __init__(self):
        super().__init__()
        self.part = mlp()

    def forward(self, x):
        return self.part(x)


def test_the_guards_on_modules_are_taken_over(monkeypatch):
    kept, taken, take_over = set(), set(), structure.Structure.take_over

    def spy(self, guards):
        answers = take_over(self, guards)
        pairs = zip(guards, answers, strict=True)
        kept.update(guard.guard_type for guard, keep in pairs if keep and "['0']" in guard.name)
        taken.update(g.guard_type for g, keep in zip(guards, answers, strict=True) if not keep)
        return answers

    monkeypatch.setattr(structure.Structure, "take_over", spy)
    twins(Outer())[0](torch.ones(2, 24))
    assert not kept
    assert "TENSOR_MATCH" in taken


def test_a_model_that_keeps_changing_stays_right(monkeypatch):
    monkeypatch.setattr(graphs, "_MAX_STRUCTURES", 1)
    (ours, stock), x = twins(Scaled()), torch.randn(3, 24)
    for factor in 1.0, 2.0, 3.0, 1.0:
        ours.factor = stock.factor = factor
        with on_programs():
            assert_close(ours(x), stock(x))


def test_training_and_evaluating_take_turns():
    (ours, stock), x = twins(mlp(), freeze=False), torch.randn(3, 24)
    for turn in contextlib.nullcontext, no_compiling:
        with turn():
            for model, calls in (ours, {"program": 2}), (stock, {}):
                with runs(**calls):
                    model.train()(x).square().sum().backward()
                torch.optim.SGD(model.parameters(), 0.1).step()
            with torch.no_grad(), on_programs():
                assert_close(ours.eval()(x), stock(x))


def test_lazy_modules_compile_once_they_have_run():
    model, x = nn.Sequential(nn.LazyLinear(4), nn.ReLU()), torch.randn(3, 24)
    first = treadle.optimize(model, compile=True)(x)
    with torch.no_grad(), on_programs():
        assert_close(model(x), first)


def test_a_method_that_calls_a_part():
    (ours, stock), x = twins(Scaled()), torch.randn(3, 24)
    with on_programs():
        assert_close(ours.embed(x), stock.embed(x))


@pytest.mark.filterwarnings("ignore:.*needs gradients")
def test_excluded_modules_stay_with_pytorch_and_train():
    (ours, stock), x = twins(mlp(), exclude="0"), torch.randn(3, 24)
    with torch.no_grad(), observe() as seen:
        assert_close(ours(x), stock(x))
    assert len(seen.runs) == 1
    assert ("aten.addmm.default", "0") in [node[:2] for node in seen.left]
    with runs(pack_program=1, program=2):
        ours(x).sum().backward()
    stock(x).sum().backward()
    assert_close(ours[0].weight.grad, stock[0].weight.grad)
    assert ours[2].weight.grad is None


def saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("clone", [copy.deepcopy, saved_and_loaded])
def test_a_copy_uses_its_own_weights(clone):
    (ours, stock), x = twins(mlp()), torch.randn(3, 24)
    first, twin = ours(x), clone(ours)
    for model in twin, stock:
        model[0].weight.data.mul_(2)
    with on_programs(2):
        assert_close(twin(x), stock(x))
        assert torch.equal(ours(x), first)


def test_optimize_again_and_restore():
    model, x = mlp(), torch.randn(3, 24)
    model.forward = own = model[0].forward
    attributes = [set(vars(module)) for module in model.modules()]
    with runs():
        treadle.optimize(model, freeze=True, compile=True, exclude="2")
    model(x)
    model[0].weight.data[17, 5] += 1
    with on_programs():
        actual = treadle.optimize(model, freeze=True, compile=True)(x)
    with runs():
        assert_close(actual, treadle.restore(model)(x))
    assert model.forward is own
    assert [set(vars(module)) for module in model.modules()] == attributes
    assert all(parameter.requires_grad for parameter in model.parameters())


class Broken(nn.Linear):
    def forward(self, x):
        torch._dynamo.graph_break()
        return super().forward(x)


def test_models_that_share_code_do_not_share_a_limit():
    with torch._dynamo.config.patch(recompile_limit=1, accumulated_recompile_limit=1):
        for width in 2, 3, 4:
            with on_programs():
                twins(Broken(5, width))[0](torch.randn(2, 5))


def test_the_compiler_covers_what_has_no_layer():
    with pytest.warns(UserWarning, match="compile=True"):
        treadle.optimize(Negated(4, 4))
    with on_programs():
        twins(Negated(4, 4))[0](torch.randn(2, 4))
    with pytest.warns(UserWarning, match="float64"):
        twins(mlp().double())
    with pytest.raises(TypeError, match="compile is 1"):
        treadle.optimize(mlp(), compile=1)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_tracers_see_the_stock_model():
    (ours, stock), x = twins(mlp()), torch.randn(3, 24)
    with runs():
        traced = torch.jit.trace(ours, x, check_trace=False)
        symbolic = torch.fx.symbolic_trace(nn.Sequential(ours))
        for captured in traced, symbolic, torch.export.export(ours, (x,)).module():
            assert torch.equal(captured(x), stock(x))


@pytest.mark.slow
def test_dynamo_stays_unloaded_until_the_first_call():
    run_python("""
        import sys, torch, treadle
        treadle.restore(treadle.optimize(torch.nn.Linear(4, 4), freeze=True, compile=True))
        assert "torch._dynamo" not in sys.modules
    """)


@pytest.mark.slow
def test_encode():
    from sentence_transformers import SentenceTransformer

    ours, stock = twins(SentenceTransformer(MINILM, device="cpu"))
    texts = [" ".join(["a treadle turns"] * count) for count in range(1, 12)]
    ours.encode(texts[:3], batch_size=2)
    with no_compiling():
        for batch_size in 1, 4, 11:
            with on_programs(11 // batch_size):
                vectors = ours.encode(texts, batch_size=batch_size)
            assert_close(vectors, stock.encode(texts), MODEL_ERROR)
    report = treadle.report(ours.encode, (texts,), freeze=True)
    assert report.error < MODEL_ERROR
    assert "0.model.encoder.layer.0.output.dense" in [step.module for step in report.steps]


@pytest.mark.slow
def test_pipeline():
    extract = transformers.pipeline("feature-extraction", MINILM, device="cpu")
    expected = extract("It rained.")
    treadle.optimize(extract.model, freeze=True, compile=True)
    with on_programs():
        assert_close(extract("It rained."), expected, MODEL_ERROR)
