"""A `cache` folder spares the compiling, and never serves a model that has changed."""

import copy
import gc
import importlib
import os
import pickle
import sys
import threading
import weakref

import pytest
import torch
import transformers
from torch import nn

import treadle
from compiling import check
from support import assert_close, mlp, run_python
from treadle._compile import graphs
from treadle._compile.cache import folder
from treadle._compile.observe import graphs_made, observe

SOURCE = """
import os
import torch
from torch import nn

OFFSET = 1.0

def squash(x):
    return x.tanh()

class Helper:
    gain = 2

    def apply(self, x):
        try:
            return x * self.gain + self.lift
        except AttributeError:
            return x * self.gain

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)
        self.helper, self.power = Helper(), 2
        self.bend, self.flip = torch.ops.aten.sin.default, torch.Tensor.neg

    def forward(self, x, shift=0.5):
        y = self.helper.apply(squash(self.first(x))) + OFFSET + shift
        y = y + 1 if os.environ.get("TREADLE_TEST_SWITCH") else torch.sigmoid(y)
        y = y * len(os.getenv("TREADLE_TEST_WORD", "a")) + getattr(self, "extra", 0)
        return self.second(self.flip(self.bend(y)) ** self.power) * (3 if x.shape[0] > 6 else 1)
"""


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A module of its own for each test, which may change it."""
    (tmp_path / "cached_net.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield importlib.import_module("cached_net")
    del sys.modules["cached_net"]
    # Dynamo binds each name to the first module that had it.
    importlib.import_module("torch._dynamo.symbolic_convert")._import_module.cache_clear()
    vars(graphs).pop("__import_cached_net", None)


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "a" / "cache"


def compiles(stock, cache, *args, programs=1, **settings):
    """How many graphs a new copy of the model needs, to give eager's result on Treadle."""
    settings = {"freeze": True, "compile": True, "cache": cache, **settings}
    ours = treadle.optimize(copy.deepcopy(stock.eval()), **settings)
    with graphs_made() as made:
        check(ours, stock, *args, programs=programs)
    return len(made)


@pytest.mark.usefixtures("source")
def test_another_process_skips_the_compiling(cache, tmp_path):
    script = f"""
        import copy, os, sys, torch, treadle
        sys.path.append({str(tmp_path)!r})
        from cached_net import Net
        from treadle._compile import backend

        stock, x = Net().eval(), torch.randn(int(os.environ["PYTHONHASHSEED"]), 8)
        ours = copy.deepcopy(stock)
        treadle.optimize(ours, freeze=True, compile=True, cache={str(cache)!r})
        with torch.no_grad():
            torch.testing.assert_close(ours(x), stock(x))
        print(backend.graph_count, treadle._native.call_counts()["program"])
    """
    assert run_python(script, PYTHONHASHSEED="3").split() == ["1", "1"]
    assert run_python(script, PYTHONHASHSEED="5").split() == ["0", "1"]


def test_what_differs_misses(source, cache, monkeypatch):
    net, x = source.Net, torch.randn(3, 8)
    assert compiles(net(), cache, x) == 1
    assert compiles(net(), cache, torch.randn(6, 8)) == 0  # Other weights, and another size.
    assert compiles(net(), cache, torch.randn(7, 8)) == 1
    assert compiles(net(), cache, x, winograd=False) == 1
    stock_sigmoid = torch.sigmoid
    for owner, name, value in (
        (source, "OFFSET", 2.0),
        (source, "squash", lambda x: x.relu()),
        (source.Helper, "gain", 3),
        (net, "extra", 1),
        (source.Helper, "apply", lambda self, x: x - self.gain),
        (net.forward, "__defaults__", (0.25,)),
        (torch, "sigmoid", lambda x: -stock_sigmoid(x)),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, value, raising=False)
            assert compiles(net(), cache, x) == 1, name
    for name in "TREADLE_TEST_SWITCH", "TREADLE_TEST_WORD":
        with monkeypatch.context() as patch:
            patch.setenv(name, "yes")
            assert compiles(net(), cache, x) == 1, name
    cubed, hooked, tied, lifted, bent, flipped = changed = [net() for _ in range(6)]
    cubed.power, tied.second.weight = 3, tied.first.weight
    hooked.first.register_forward_hook(lambda _, __, y: y + 1)
    lifted.helper.lift, flipped.flip = 1, torch.Tensor.exp  # Dynamo guards neither.
    bent.bend = torch.ops.aten.cos.default
    assert [compiles(model, cache, x) for model in (*changed, net())] == [1] * 6 + [0]


def test_another_source_or_version_misses(source, cache, tmp_path, monkeypatch):
    x = torch.randn(3, 8)
    assert [compiles(source.Net(), cache, x) for _ in range(2)] == [1, 0]
    (tmp_path / "cached_net.py").write_text(SOURCE.replace("tanh", "sin"))
    assert compiles(importlib.reload(source).Net(), cache, x) == 1
    monkeypatch.setattr(source, "__version__", "2", raising=False)
    assert compiles(source.Net(), cache, x) == 1
    monkeypatch.setattr(torch.version, "git_version", "another")
    assert compiles(source.Net(), cache, x) == 1


def test_a_loaded_graph_sees_later_changes_and_lets_its_model_go(cache):
    stock, x = mlp(), torch.randn(3, 24)
    compiles(stock, cache, x)
    ours = treadle.optimize(copy.deepcopy(stock), freeze=True, compile=True, cache=cache)
    ours = pickle.loads(pickle.dumps(ours))
    with graphs_made() as made:
        check(ours, stock, x)
        for model in ours, stock:
            model[0].weight.data[0] = 1
        with torch.compiler.set_stance("fail_on_recompile"):
            check(ours, stock, torch.randn(9, 24))
        assert made == []
        check(ours, stock, x[0])
        for model in ours, stock:
            model[1] = nn.ReLU()
        check(ours, stock, x)
    assert "rank mismatch" in made[0][1]
    assert made[1][1] == "self.1 has changed"
    again = treadle.optimize(copy.deepcopy(stock), freeze=True, compile=True, cache=cache)
    with graphs_made() as made:
        check(again, stock, x)
    weight = weakref.ref(again[0].weight)
    del again
    assert (made, weight(), gc.isenabled()) == ([], None, True)


class Counting(nn.Linear):
    def __init__(self):
        super().__init__(8, 8)
        self.register_buffer("total", torch.zeros(8))

    def forward(self, x):
        y = super().forward(x)
        self.total += y.sum(0)
        return y + self.total


@pytest.mark.parametrize("autocast", [False, True])
def test_a_graph_that_writes_to_a_buffer(cache, autocast):
    for count in 1, 0:
        stock, x = Counting().requires_grad_(False), torch.randn(3, 8)
        ours = treadle.optimize(copy.deepcopy(stock), freeze=True, compile=True, cache=cache)
        with graphs_made() as made, torch.autocast("cpu", enabled=autocast):
            for _ in range(2):
                check(ours, stock, x, limit=2e-2 if autocast else 1e-5)
        assert len(made) == count


@pytest.mark.slow
def test_generate(cache):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=50, num_hidden_layers=1, **sizes)
    config.initializer_range, config.eos_token_id = 0.5, None
    for length, has_graphs in (5, True), (8, False):
        stock, prompt = transformers.LlamaForCausalLM(config).eval(), torch.randint(50, (1, length))
        ours = treadle.optimize(copy.deepcopy(stock), freeze=True, compile=True, cache=cache)
        with graphs_made() as made, observe() as seen:
            tokens = ours.generate(prompt, max_new_tokens=4, do_sample=False)
        assert torch.equal(tokens, stock.generate(prompt, max_new_tokens=4, do_sample=False))
        assert (bool(made), len(seen.runs) >= 4) == (has_graphs, True)


def test_damaged_files_are_replaced(cache):
    stock, x = mlp(), torch.randn(3, 24)
    compiles(stock, cache, x)
    for damage in lambda data: data[:100], lambda data: data.replace(b"tanh", b"relu"):
        (file,) = cache.iterdir()
        file.write_bytes(damage(file.read_bytes()))
        assert compiles(stock, cache, x) == 1
    assert compiles(stock, cache, x) == 0


def test_a_folder_that_cannot_be_written_is_still_read(cache, monkeypatch, caplog):
    stock, x = mlp(), torch.randn(3, 24)
    compiles(stock, cache, x)
    before = list(cache.iterdir())

    def refuse(*_):  # Permissions would not stop root.
        raise PermissionError("read-only")

    monkeypatch.setattr(type(cache), "replace", refuse)
    assert [compiles(stock, cache, given) for given in (x, x[0])] == [0, 1]
    assert "left out of the cache: read-only" in caplog.text
    assert list(cache.iterdir()) == before


def test_writers_and_readers_share_a_folder(cache, monkeypatch):
    monkeypatch.setattr(folder, "_MAX_FILES_FOR_KEY", 4)
    contents, seen = [bytes([number]) * 100_000 for number in range(12)], []

    def fill():
        for data in contents:
            folder.write(cache, "key", data)
            seen.extend(folder.read(cache, "key"))
        seen.append(b"done")

    threads = [threading.Thread(target=fill) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert seen.count(b"done") == 3
    assert {b"done"} < set(seen) <= {b"done", *contents}
    assert 1 <= len(list(cache.iterdir())) <= 4


@torch.compiler.assume_constant_result
def _process_number():
    return os.getpid() % 7


class Unstorable(nn.Linear):
    def forward(self, x, how):
        y = super().forward(x)
        if how == "break":
            torch._dynamo.graph_break()
        return (y + _process_number() if how == "assume" else y), how == "id" and id(nn.Linear)


@pytest.mark.parametrize(
    ("how", "reason"),
    [("break", "graph break"), ("assume", "assumed to be constant"), ("id", "id()")],
)
def test_what_cannot_be_checked_is_not_stored(cache, caplog, how, reason):
    assert compiles(Unstorable(8, 8), cache, torch.randn(3, 8), how) >= 1
    assert reason in caplog.text
    assert not cache.exists()


def test_bad_settings(tmp_path):
    (file := tmp_path / "file").touch()
    model = mlp()
    with pytest.raises(TypeError, match="cache is True, expected the path"):
        treadle.optimize(model, compile=True, cache=True)
    with pytest.raises(ValueError, match="cache needs compile=True"):
        treadle.optimize(model, cache=tmp_path)
    for path in file, "":
        with pytest.raises(ValueError, match="expected the path of a folder"):
            treadle.optimize(model, compile=True, cache=path)
    assert "forward" not in vars(model)


def _scaled_product(x, weight):
    rows = int(x.shape[0] * 0.1 * 10)  # sympy would make this the number of rows.
    return (x @ weight).relu() * rows


def test_aot_compile(tmp_path):
    path, weight = str(tmp_path / "function"), torch.randn(8, 4)
    function = torch.compile(_scaled_product, backend="treadle", fullgraph=True, dynamic=True)
    with torch.no_grad():
        function.aot_compile(((torch.randn(5, 8), weight), {})).save_compiled_function(path)
    with open(path, "rb") as file:  # noqa: PTH123
        loaded = torch.compiler.load_compiled_function(file)
    for rows in 5, 43:
        check(loaded, _scaled_product, torch.randn(rows, 8), weight)

    trained = function.aot_compile(((torch.randn(5, 8), weight.requires_grad_()), {}))
    x = torch.randn(5, 8)
    assert_close(trained(x, weight), _scaled_product(x, weight))
    with pytest.raises(Exception, match="cannot save this graph: it needs gradients"):
        trained.save_compiled_function(path)
