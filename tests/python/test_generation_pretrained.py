"""Published models give eager's tokens."""

import pytest
import torch
import transformers

from bench.models import samples
from compiling import twins
from test_generation import check_generation

pytestmark = pytest.mark.slow

SMOLLM = "HuggingFaceTB/SmolLM2-135M"
TEXTS = ["Translate to German: the mill by the river has stood still for years.", "Name a colour:"]


def tokenised(name, side):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side=side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return dict(tokenizer(TEXTS, return_tensors="pt", padding=True))


def check_all_searches(model, inputs):
    models = twins(model)
    for settings in {"do_sample": False}, {"do_sample": True}, {"num_beams": 3}:
        check_generation(models, 12, inputs, **settings)


@pytest.mark.parametrize("name", [SMOLLM, "distilbert/distilgpt2"])
def test_decoders(name):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    check_all_searches(model, tokenised(name, "left"))


def test_t5():
    name = "google/flan-t5-small"
    check_all_searches(
        transformers.AutoModelForSeq2SeqLM.from_pretrained(name), tokenised(name, "right")
    )


def test_whisper():
    name = "openai/whisper-tiny"
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    check_all_searches(model, {"input_features": samples.speech()[:1], "language": "en"})


@torch.no_grad()
def test_bf16_is_no_further_from_f32_than_eagers():
    exact = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    ids = torch.tensor([samples.long_text_tokens(SMOLLM)[:100]])

    def logits_of(model):
        result = model(ids[:, :8])
        steps = [
            model(one, past_key_values=result.past_key_values) for one in ids[:, 8:].split(1, 1)
        ]
        return torch.cat([each.logits.float() for each in (result, *steps)], 1)

    expected = logits_of(exact)
    narrow = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.bfloat16)
    # A shift of all of a position's logits changes no probability.
    mine, eagers = ((logits_of(model) - expected).std(-1).mean() for model in twins(narrow))
    assert mine <= eagers
