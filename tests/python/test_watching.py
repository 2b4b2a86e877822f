"""A frozen layer never serves weights that have changed, and stays packed where it can."""

import copy
import ctypes
import io
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import treadle
from support import assert_close, counting, exact_linear, runs
from treadle import _native
from treadle._bridge import frozen, holders
from treadle._compile.observe import observe


@pytest.fixture(params=[False, True], ids=["eager", "compiled"])
def freeze(request):
    return lambda layer: treadle.optimize(layer, freeze=True, compile=request.param)


def untrained():
    return nn.Linear(24, 24).requires_grad_(False)


def is_packed(layer):
    """Also checks that Treadle ran the layer, with its present weights."""
    x = torch.randn(5, 24)
    with counting() as calls, observe() as seen:
        assert_close(layer(x), exact_linear(layer, x))
    assert calls["linear"] + calls["packed_linear"] + calls["program"] == 1
    return bool(calls["packed_linear"] or seen.packed_bytes)


def assert_packed_for_good(layer):
    assert is_packed(layer)
    with counting() as calls:
        assert is_packed(layer)
    assert not calls["pack_linear"] + calls["pack_program"]


EXPORTS = {
    "NumPy": lambda weight: weight.numpy(),
    "DLPack": np.from_dlpack,
    "DLPack of an alias": lambda weight: np.from_dlpack(weight.data),
    "DLPack of a view": lambda weight: torch.from_dlpack(weight[2:]),
}


@pytest.mark.parametrize("is_early", [True, False], ids=["before", "after"])
def test_weights_are_read_as_they_are_while_an_export_lives(is_early, freeze):
    layer = untrained()
    for export in EXPORTS.values():
        layer.load_state_dict(untrained().state_dict(), assign=True)
        array = export(layer.weight) if is_early else None
        assert is_packed(freeze(layer)) != is_early
        array = array if is_early else export(layer.weight)
        for row in 3, 4:
            assert not is_packed(layer)
            array[row] = 1
        assert not is_packed(layer)
        del array
        assert_packed_for_good(layer)


def test_a_graph_that_is_gone_excuses_no_export():
    layer = nn.Linear(24, 24)
    output = layer(torch.randn(2, 24, requires_grad=True))
    assert_packed_for_good(treadle.optimize(layer, freeze=True))
    del output
    array = np.from_dlpack(layer.weight)
    assert not is_packed(layer)
    array[3] = 1
    assert not is_packed(layer)


def test_an_earlier_output_does_not_keep_weights_from_being_packed(freeze):
    layer = nn.Linear(24, 24)
    output = layer(torch.randn(2, 24, requires_grad=True))
    assert_packed_for_good(freeze(layer))
    layer.load_state_dict(untrained().state_dict())
    assert_packed_for_good(layer)
    assert output.requires_grad


def test_harmless_aliases_may_live_and_their_writes_are_seen(freeze):
    layer = untrained()
    state, data, row = layer.state_dict(), layer.weight.data, layer.weight[4]
    assert_packed_for_good(freeze(layer))
    for write in state["weight"][1].zero_, data[2].zero_, row.zero_:
        write()
        assert_packed_for_good(layer)
    torch.save(state, io.BytesIO())
    assert_packed_for_good(layer)


def test_memory_that_others_write_is_not_packed_and_does_not_move(freeze):
    array, layer = np.ones((24, 24), np.float32), untrained()
    layer.weight = nn.Parameter(torch.from_numpy(array))
    assert not is_packed(freeze(layer))
    array[5] = 0
    assert not layer.weight[5].any()
    assert not is_packed(layer)


def test_shared_memory_is_not_packed(freeze):
    layer = freeze(untrained())
    assert is_packed(layer)
    assert not is_packed(layer.share_memory())
    assert layer.weight.is_shared()


def through_safetensors(state, path):
    safetensors.torch.save_file(state, path)
    return safetensors.torch.load_file(path)


def through_torch(state, path, **settings):
    torch.save(state, path)
    return torch.load(path, **settings)


@pytest.mark.parametrize("is_early", [True, False], ids=["before", "after"])
@pytest.mark.parametrize(
    "load",
    [through_safetensors, through_torch, lambda *given: through_torch(*given, mmap=True)],
    ids=["safetensors", "torch.load", "mmap"],
)
def test_weights_from_a_file_are_packed_and_watched(load, is_early, freeze, tmp_path):
    state = load(untrained().state_dict(), tmp_path / "weights")
    layer = untrained() if is_early else freeze(untrained())
    layer.load_state_dict(state, assign=True)
    assert_packed_for_good(freeze(layer) if is_early else layer)
    state["weight"][5] = 0
    assert not layer.weight[5].any()
    assert_packed_for_good(layer)


def test_a_model_from_pretrained_is_packed_once(freeze, tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "vocab_size": 40, "n_positions": 8}
    stock = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, use_cache=False)).eval()
    stock.save_pretrained(tmp_path)
    model, tokens = freeze(type(stock).from_pretrained(tmp_path)), torch.randint(40, (2, 5))
    model(tokens)
    with counting() as calls:
        assert_close(model(tokens).logits, stock(tokens).logits)
    assert calls in ({"packed_linear": 5}, {"program": 1})
    assert model.lm_head.weight is model.transformer.wte.weight
    assert sum(map(_native.is_marked, model.parameters())) >= 9


def test_a_write_through_a_kept_address_is_seen_once_it_is_counted(freeze):
    layer = untrained()
    address = layer.weight.data_ptr()
    assert is_packed(freeze(layer))
    ctypes.memset(address, 0, 96)
    torch.autograd.graph.increment_version(layer.weight)
    assert_packed_for_good(layer)


def test_a_write_while_packing_is_seen():
    layer, mode = untrained(), (None, None, None)

    def pack(weights, *_):
        copied = weights[0].clone()
        weights[0].data[3] += 1
        return copied

    first, second = (frozen.packed(pack, (layer.weight,), mode) for _ in range(2))
    assert not torch.equal(first, second)


@pytest.mark.parametrize("inference", [False, True])
def test_reloading_beside_a_serving_thread_ends_with_the_new_weights(inference, freeze):
    with torch.inference_mode(inference):
        versions, x = [nn.Linear(768, 768) for _ in range(2)], torch.randn(2, 768)
        model, stop = freeze(copy.deepcopy(versions[0])), threading.Event()
        model(x)

        @torch.inference_mode(inference)
        def serve():
            while not stop.is_set():
                model(x)

        (thread := threading.Thread(target=serve)).start()
        try:
            for new in versions[::-1] * 15:
                model.load_state_dict(new.state_dict())
                assert_close(model(x), exact_linear(new, x))
        finally:
            stop.set()
            thread.join()


@pytest.mark.parametrize("route", ["weight", "data", "inference"])
def test_a_write_that_began_before_a_call_is_seen_when_it_ends(route, freeze):
    inference = route == "inference"
    with torch.inference_mode(inference):
        model, x = freeze(nn.Linear(2048, 2048)), torch.randn(2, 2048)
        model(x)
        target = model.weight.data if route == "data" else model.weight
        (thread := threading.Thread(target=torch.inference_mode(inference)(target.normal_))).start()
        while thread.is_alive():
            model(x)
        assert_close(model(x), exact_linear(model, x))
        with counting() as calls:
            model(x)
        assert not calls["pack_linear"] + calls["pack_program"] + calls["linear"]


def test_a_thread_that_waits_leaves_inference_weights_packed(freeze):
    (lock := threading.Lock()).acquire()
    (thread := threading.Thread(target=lambda: lock.acquire())).start()
    try:
        with torch.inference_mode():
            assert_packed_for_good(freeze(untrained()))
    finally:
        lock.release()
        thread.join()


def test_the_registered_op_packs_again_after_a_save():
    layer, x = treadle.optimize(nn.Linear(24, 24), freeze=True), torch.randn(5, 24)
    arguments = layer.weight, layer.bias, None, None, True
    torch.save(layer.state_dict(), io.BytesIO())
    with runs(pack_linear=1, packed_linear=2):
        for _ in range(2):
            torch.ops.treadle.linear(x, *arguments)
    array = np.from_dlpack(layer.weight)
    with runs(linear=2):
        for row in 3, 4:
            array[row] = 1
            assert_close(torch.ops.treadle.linear(x, *arguments), exact_linear(layer, x))


def test_a_backward_pass_packs_nothing_again():
    layer, x = treadle.optimize(untrained(), freeze=True), torch.randn(5, 24, requires_grad=True)
    with runs(packed_linear=2, linear_backward=2):
        for _ in range(2):
            layer(x).sum().backward()


def test_restore_leaves_no_mark():
    layer = treadle.restore(treadle.optimize(untrained(), freeze=True))
    assert not torch._C._is_cow_tensor(layer.weight)


def test_autograd_notices_a_write_through_out():
    saved = torch.randn(3, 4, requires_grad=True).exp()
    with runs(linear=1):
        treadle.ops.linear(torch.ones(3, 2), torch.ones(4, 2), out=saved.detach())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.sum().backward()


def test_a_marked_weight_can_be_resized():
    layer = treadle.optimize(nn.Linear(24, 24, bias=False), freeze=True)
    layer.weight.resize_(30, 24)[24:] = 1
    assert_packed_for_good(layer)
    storage, values = layer.weight.untyped_storage(), layer.weight + 1
    for is_called_between in False, True:
        storage.resize_(0)
        storage.resize_(values.nbytes)
        if is_called_between:
            layer(torch.randn(24))
        layer.weight.data.copy_(values)
        assert_packed_for_good(layer)


def test_two_threads_may_be_the_first_to_write():
    model = nn.Sequential(*(nn.Linear(2, 2, bias=False) for _ in range(1500)))
    rows = [[weight.data[row] for weight in model.parameters()] for row in (0, 1)]
    expected, barrier = model[-1].weight.detach().clone(), threading.Barrier(2)
    with ThreadPoolExecutor(2) as pool:
        for _ in range(10):
            with runs(pack_linear=1500):
                treadle.optimize(model, freeze=True)
            list(pool.map(lambda views: (barrier.wait(), torch._foreach_neg_(views)), rows))
    assert torch.equal(model[-1].weight, expected)


def test_a_kept_loss_and_a_save_cost_one_packing():
    layer = nn.Linear(24, 24)
    loss = layer(torch.randn(24)).sum()
    loss.backward()
    torch.save(treadle.optimize(layer, freeze=True).state_dict(), io.BytesIO())
    assert_packed_for_good(layer)


def test_an_array_is_noticed_while_its_tensor_is_kept_too():
    layer = untrained()
    array = layer.weight.numpy()
    kept = [array.base]
    assert not is_packed(treadle.optimize(layer, freeze=True))
    del array, kept
    assert_packed_for_good(layer)


def test_aliases_that_keep_changing_are_not_sought_each_time(monkeypatch):
    walks = []
    monkeypatch.setattr(holders, "_CENSUS_SHARE", 1e-9)
    monkeypatch.setattr(holders, "_next_census_time", 0.0)
    monkeypatch.setattr(
        holders, "instances_of", lambda kinds: walks.append(1) or _native.instances_of(kinds)
    )
    layer = treadle.optimize(untrained(), freeze=True)
    for _ in range(12):
        state = layer.state_dict()
        state["weight"][3] += 1
        is_packed(layer)
    assert len(walks) == holders._FREE_CENSUSES
