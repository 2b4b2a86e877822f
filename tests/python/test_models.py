"""Whole models from transformers give the same answers."""

import copy
import warnings

import pytest
import torch
import transformers

import treadle
from support import F32_ERROR, HAS_BF16_INSTRUCTIONS, assert_close, error, runs

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MINILM_LINEARS = 6 * 6 + 1
SENTENCES = [
    "A treadle turns the wheel by foot.",
    "It rained.",
    "The night train to the coast was nearly empty, and nobody checked our tickets.",
]


@pytest.fixture(scope="module")
def minilm():
    """The model and a padded batch for it."""
    try:
        model = transformers.AutoModel.from_pretrained(MINILM)
        tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
        return model.eval(), tokenizer(SENTENCES, padding=True, return_tensors="pt")
    except OSError:
        warnings.warn(f"{MINILM} cannot be downloaded: using seeded weights", stacklevel=1)
    torch.manual_seed(0)
    config = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    mask = (torch.arange(20) < torch.tensor([[11], [5], [20]])).long()
    tokens = torch.randint(config.vocab_size, mask.shape)
    return transformers.BertModel(config).eval(), {"input_ids": tokens, "attention_mask": mask}


@torch.no_grad()
def embed(model, batch):
    states = model(**batch).last_hidden_state
    return torch.nn.functional.normalize((states * batch["attention_mask"][..., None]).sum(1))


@pytest.mark.filterwarnings("error:.*stay with PyTorch")
@pytest.mark.parametrize("freeze", [False, True])
def test_minilm_gives_the_same_embeddings(minilm, freeze):
    model, batch = minilm
    expected = embed(treadle.restore(model), batch)
    treadle.optimize(model, freeze=freeze)
    with runs(**{"packed_linear" if freeze else "linear": MINILM_LINEARS}):
        assert_close(embed(model, batch), expected)


def test_minilm_keeps_its_meaning_under_fast_math(minilm):
    model, batch = minilm
    expected = embed(treadle.restore(model), batch)
    treadle.optimize(model, freeze=True, fast_math=True)
    with runs(packed_linear=MINILM_LINEARS):
        actual = embed(model, batch)
    assert (error(actual, expected) > F32_ERROR) == HAS_BF16_INSTRUCTIONS
    assert torch.cosine_similarity(actual, expected).min() >= 0.999


def test_gpt2_gives_the_same_logits():
    config = transformers.GPT2Config(n_embd=32, n_layer=2, n_head=2, vocab_size=99)
    stock, tokens = transformers.GPT2LMHeadModel(config).eval(), torch.randint(99, (2, 9))
    ours = treadle.optimize(copy.deepcopy(stock), freeze=True)
    with runs(packed_linear=2 * 4 + 1):
        assert_close(ours(tokens).logits, stock(tokens).logits)
