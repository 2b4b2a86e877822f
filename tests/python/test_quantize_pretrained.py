"""How near int8 and int4 stay to f32 in pretrained models, on real text, photographs and speech."""

import copy

import pytest
import torch
import transformers

import treadle
from bench.models import samples
from treadle._demo import minilm

pytestmark = pytest.mark.slow


def in_both(kind, name, run, quantize="int8"):
    """The results in f32 and quantised. With -s, each test prints its figure."""
    stock = kind.from_pretrained(name, dtype=torch.float32).eval()
    model = treadle.optimize(copy.deepcopy(stock), freeze=True, compile=True, quantize=quantize)
    with torch.no_grad():
        return run(stock), run(model)


def check_mean(name, errors, limit):
    print(f"{name}: {errors.mean():.2g}")
    assert 0 < errors.mean() < limit


def divergence(expected, actual):
    expected, actual = expected.double().log_softmax(-1), actual.double().log_softmax(-1)
    return (expected.exp() * (expected - actual)).sum(-1)


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "google-bert/bert-base-uncased",
    ],
)
def test_embeddings(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(list(minilm.SENTENCES), padding=True, return_tensors="pt")

    def embed(model):
        return (
            (model(**tokens).last_hidden_state * tokens.attention_mask[..., None]).sum(1).double()
        )

    cosines = torch.cosine_similarity(*in_both(transformers.AutoModel, name, embed))
    check_mean(name, 1 - cosines, 0.0006)


@pytest.mark.parametrize(
    ("name", "quantize", "limit"),
    [
        ("HuggingFaceTB/SmolLM2-135M", "int8", 0.007),
        ("HuggingFaceTB/SmolLM2-135M", "int4", 0.25),
        ("distilbert/distilgpt2", "int8", 0.02),
    ],
)
def test_language_models(name, quantize, limit):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(" ".join(samples.texts()), return_tensors="pt").input_ids[:, :1024]
    kind = transformers.AutoModelForCausalLM
    logits = in_both(kind, name, lambda model: model(tokens, use_cache=False).logits[0], quantize)
    errors = divergence(*logits)
    print(f"{name}: {errors[0]:.2g} at the first position, and {errors[1:].mean():.2g} after it")
    check_mean(name, errors, limit)


@pytest.mark.parametrize(
    ("name", "limit"), [("google/vit-base-patch16-224", 0.001), ("microsoft/resnet-50", 0.04)]
)
def test_image_classifiers(name, limit):
    pictures = samples.photographs(224, for_vit="vit" in name)
    kind = transformers.AutoModelForImageClassification
    check_mean(name, divergence(*in_both(kind, name, lambda model: model(pictures).logits)), limit)


def test_whisper_writes_the_same_text():
    speech, kind = samples.speech(), transformers.WhisperForConditionalGeneration
    texts = in_both(
        kind, "openai/whisper-tiny", lambda model: model.generate(speech, language="en")
    )
    assert torch.equal(*texts)
