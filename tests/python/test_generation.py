"""`generate` on small seeded models, against eager's tokens and logits."""

import copy
import io

import pytest
import torch
import transformers

from compiling import MODEL_ERROR, compiled, computed_by_pytorch, twins
from support import assert_close
from treadle._compile.observe import observe

SIZES = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "vocab_size": 200,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "eos_token_id": None,
}


def built(name="Llama", **sizes):
    torch.manual_seed(0)
    config = getattr(transformers, f"{name}Config")(**SIZES | sizes)
    return getattr(transformers, f"{name}ForCausalLM")(config)


@pytest.fixture(scope="module")
def llamas():
    return twins(built())


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def prompts(length=9):
    """The second is padded."""
    ids = torch.randint(1, 200, (2, length), generator=torch.Generator().manual_seed(length))
    ids[1, :3] = 0
    return {"input_ids": ids, "attention_mask": (ids > 0).long()}


def check_generation(models, tokens, inputs=None, **settings):
    """Returns what was observed."""
    settings |= {"max_new_tokens": tokens, "min_new_tokens": tokens}
    settings |= {"output_logits": True, "return_dict_in_generate": True}

    def generate(model):
        torch.manual_seed(1)
        return model.generate(**inputs or prompts(), **settings)

    fast, stock = models
    expected = generate(stock)
    with observe() as seen:
        observed = generate(fast)
    for actual in observed, generate(fast):  # Only the second keeps its plan from step to step.
        assert torch.equal(actual.sequences, expected.sequences)
        assert_close(torch.stack(actual.logits), torch.stack(expected.logits), MODEL_ERROR)
    assert len(seen.runs) >= tokens
    return seen


def operations(seen):
    return [step.operation for step in seen.runs[-1].steps]


@pytest.mark.parametrize("samples", [False, True])
def test_a_step_is_one_program_that_fuses_and_copies_nothing(llamas, samples):
    # Past the first room for more positions, and into a second chunk of keys.
    seen = check_generation(llamas, 125, do_sample=samples)
    assert len(seen.runs) == 125
    assert computed_by_pytorch(seen) == []
    names = operations(seen)
    assert (names.count("rotary"), names.count("rms_norm"), names.count("copy")) == (4, 5, 0)
    assert names.count("gated linears + silu") == 2


def test_a_prompt_in_bf16_has_the_same_fusions():
    fast, stock = twins(built(num_hidden_layers=1).bfloat16())
    with observe() as seen:
        actual = fast(**prompts()).logits
    assert_close(actual[0], stock(**prompts()).logits[0], 0.05)
    names = operations(seen)
    assert (names.count("rotary"), names.count("rms_norm")) == (2, 3)
    assert sum(name.startswith("round") for name in names) <= 2  # Only for the last norm.


def test_beams_that_change_places(llamas):
    check_generation(llamas, 8, num_beams=3, num_return_sequences=2)


class Conversation:
    """The same calls on Treadle and in eager, each with its own cache."""

    def __init__(self, models, caches=None):
        self.models = models
        self.caches = caches or [model(**prompts()).past_key_values for model in models]

    def step(self, token):
        ids = torch.full((2, 1), token)
        with observe() as seen:
            pairs = zip(self.models, self.caches, strict=True)
            mine, theirs = (model(ids, None, None, cache).logits for model, cache in pairs)
        assert len(seen.runs) == 1
        assert_close(mine, theirs, MODEL_ERROR)
        self.check_caches()

    def check_caches(self):
        for mine, theirs in zip(*(cache.layers for cache in self.caches), strict=True):
            assert_close(mine.keys, theirs.keys, MODEL_ERROR)
            assert_close(mine.values, theirs.values, MODEL_ERROR)

    def address(self):
        return self.caches[0].layers[0].keys.const_data_ptr()

    def branch(self, duplicate):
        return Conversation(self.models, list(map(duplicate, self.caches)))


def with_same_tensors(cache):
    other = copy.copy(cache)
    other.layers = list(map(copy.copy, cache.layers))
    return other


def saved_and_loaded(cache):
    torch.save(cache, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def test_a_cache_that_is_kept_copied_cropped_or_written_stays_right(llamas):
    talk = Conversation(llamas)
    talk.step(5)
    address = talk.address()
    talk.step(6)
    assert talk.address() == address

    branches = [talk.branch(way) for way in (with_same_tensors, copy.deepcopy, saved_and_loaded)]
    for token, each in enumerate([talk, *branches, talk, *branches]):
        each.step(10 + token)

    for written in 0, 1:  # The longer tensor, and then the shorter.
        both = talk, talk.branch(with_same_tensors)
        talk.step(7)
        assert both[0].address() == both[1].address()
        for cache in both[written].caches:
            cache.layers[0].keys.mul_(2)
        for each in both:
            each.step(8)

    longer = talk.branch(with_same_tensors)
    for cache in talk.caches:
        cache.crop(-3)
    talk.step(9)
    longer.step(9)


def test_saving_a_cache_writes_no_other_memory(llamas):
    talk = Conversation(llamas)
    talk.step(5)
    keys = talk.caches[0].layers[0].keys
    batch, heads, filled, size = keys.shape
    whole = keys.as_strided((batch, heads, keys.stride(1) // size, size), keys.stride())
    assert whole.numel() > 2 * keys.numel()
    assert not whole[:, :, filled:].any()


def test_a_static_cache_is_written_in_place_and_read_as_far_as_it_is_filled(llamas):
    fast, stock = llamas
    caches = [transformers.StaticCache(stock.config, 300) for _ in llamas]
    for cache in caches:
        stock(**prompts(), past_key_values=cache)
    for layer in caches[0].layers:
        layer.keys[:, :, 9:] = layer.values[:, :, 9:] = torch.nan
    address = caches[0].layers[0].keys.data_ptr()
    for filled, ids in (10, torch.full((2, 1), 5)), (16, prompts(6)["input_ids"]):
        with observe() as seen:
            actual = fast(ids, past_key_values=caches[0]).logits
        assert_close(actual, stock(ids, past_key_values=caches[1]).logits, MODEL_ERROR)
        assert len(seen.runs) == 1
        assert operations(seen).count("index_copy") == 4
        mine, theirs = (cache.layers[0].keys for cache in caches)
        assert_close(mine[:, :, :filled], theirs[:, :, :filled], MODEL_ERROR)
        assert mine[:, :, filled:].isnan().all()
        assert mine.data_ptr() == address


def test_a_slot_outside_a_static_cache_raises_pytorchs_error():
    def write(cache, place, new):
        return cache.index_copy_(2, place, new).exp()

    fast, cache, new = compiled(write), torch.zeros(1, 2, 64, 64), torch.ones(1, 2, 1, 64)
    with observe() as seen:
        fast(cache, torch.tensor([5]), new)
    assert "index_copy" in operations(seen)
    for place in -1, 64:
        with pytest.raises(IndexError):
            fast(cache, torch.tensor([place]), new)
    assert cache.sum() == cache[:, :, 5].sum() == 128


def test_generation_that_passes_a_sliding_window():
    check_generation(twins(built("Mistral", sliding_window=12, num_hidden_layers=1)), 90)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Llama", "Mistral"])
def test_generation_with_a_static_cache(name):
    sizes = {"sliding_window": 12} if name == "Mistral" else {}
    check_generation(twins(built(name, **sizes)), 10, cache_implementation="static")
