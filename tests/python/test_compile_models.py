"""Whole models are one Program, and give eager's answers."""

import pytest
import torch
import transformers
from torch import nn

from compiling import (
    MODEL_ERROR,
    check,
    compiled,
    computed_by_pytorch,
    heavy_work_left,
    with_seeded_statistics,
)
from support import run_python
from treadle._compile.observe import observe

SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT = SMALL | {"intermediate_size": 48, "vocab_size": 99}
GPT2 = {"n_embd": 32, "n_head": 4, "vocab_size": 99, "bos_token_id": 0, "eos_token_id": 0}
T5 = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4, "vocab_size": 99}
# With `dynamic=True`, Dynamo works on numbers such as a norm's epsilon in float64 tensors.
ON_PYTHON_FLOATS = {"convert_element_type", "scalar_tensor", "true_divide", "sqrt"}


def built(kind, **configuration):
    model_class = getattr(transformers, kind)
    model = model_class(model_class.config_class(**configuration))
    # With one spread for all layers, a deep network's signal fades, or its errors explode.
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, nonlinearity="linear")
    return with_seeded_statistics(model)


def sentences(batch=2, length=9):
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[1:, -2:] = 0
    return {"input_ids": torch.randint(1, 99, (batch, length)), "attention_mask": mask}


def pixels(size, batch=1):
    return {"pixel_values": torch.randn(batch, 3, size, size)}


class SpeakerEncoder(nn.Module):
    def __init__(self, hidden=768, width=256):
        super().__init__()
        inputs = 40, width, width
        self.layers = nn.ModuleList(nn.LSTM(size, hidden, batch_first=True) for size in inputs)
        self.linears = nn.ModuleList(nn.Linear(hidden, width, bias=False) for _ in inputs)

    def forward(self, x):
        for layer, linear in zip(self.layers, self.linears, strict=True):
            x = linear(layer(x)[0])
        return nn.functional.normalize(x[:, -1])


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.GroupNorm(2, 8), nn.SiLU())
        self.down = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(8, 8, 3, padding=1), nn.Hardswish())
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Hardsigmoid())
        self.up = nn.ConvTranspose2d(8, 4, 2, 2)
        self.enlarge = nn.Upsample(scale_factor=2, mode="bilinear")
        self.last = nn.Conv2d(20, 2, 1)

    def forward(self, x):
        fine = self.first(x)
        coarse = self.down(fine)
        coarse = coarse * self.gate(coarse)
        return self.last(torch.cat([fine, self.up(coarse), self.enlarge(coarse)], 1))


def check_model(model, *calls, dynamic=None, freeze=True):
    fast = compiled(model.eval(), dynamic, freeze=freeze)
    for inputs in calls:
        assert heavy_work_left(check(fast, model, limit=MODEL_ERROR, **inputs)) == []
    return fast


@pytest.mark.slow
def test_bert_takes_any_length_with_no_recompilation():
    model = built("BertModel", **TEXT)
    fast = check_model(model, sentences(), dynamic=True)
    with torch.compiler.set_stance("fail_on_recompile"):
        for length in range(3, 40, 3):
            check(fast, model, limit=MODEL_ERROR, **sentences(2 + length % 4, length))


@pytest.mark.parametrize("freeze", [False, True])
def test_resnet(freeze):
    model = built("ResNetModel", embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])
    check_model(model, pixels(32, 2), freeze=freeze)


def test_speaker_encoder():
    calls = [{"x": torch.randn(batch, steps, 40)} for batch, steps in ((2, 5), (3, 11))]
    check_model(SpeakerEncoder(24, 16), *calls, dynamic=True)


def test_unet():
    check_model(UNet(), {"x": torch.randn(2, 3, 12, 16)})


@pytest.mark.parametrize(
    ("kind", "configuration"),
    [
        ("BertModel", TEXT),
        ("GPT2LMHeadModel", GPT2 | {"n_layer": 2}),
        ("LlamaForCausalLM", TEXT | {"num_key_value_heads": 2}),
        ("T5EncoderModel", T5),
    ],
)
@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_transformer_is_one_program_with_its_masks(kind, configuration, dynamic):
    model = built(kind, **configuration)
    fast = compiled(model, dynamic, freeze=True)
    for batch, length in (2, 150), (3, 9) if dynamic else (2, 150):
        seen = check(fast, model, limit=MODEL_ERROR, **sentences(batch, length))
        left = {node.op.split(".")[1] for node in computed_by_pytorch(seen)}
        assert left <= (ON_PYTHON_FLOATS if dynamic else set())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "configuration", "inputs"),
    [
        ("T5EncoderModel", T5, lambda: sentences(2, 150)),
        ("LlamaForCausalLM", TEXT | {"num_key_value_heads": 2}, sentences),
        ("ViTModel", SMALL | {"image_size": 32}, lambda: pixels(32, 2)),
        ("ConvNextModel", {"hidden_sizes": [8] * 4, "depths": [1] * 4}, lambda: pixels(64, 2)),
        ("MobileNetV2Model", {}, lambda: pixels(224)),
        ("ResNetModel", {"layer_type": "basic", "depths": [2] * 4}, lambda: pixels(224)),
    ],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_other_families(kind, configuration, inputs, dynamic):
    check_model(built(kind, **configuration), inputs(), dynamic=dynamic)


def check_generation(model, tokens):
    prompt = sentences(1, 5) | {"max_new_tokens": tokens, "min_new_tokens": tokens}
    expected = model.generate(**prompt, do_sample=False, pad_token_id=0)
    model.forward = compiled(model.forward, freeze=True)
    with observe() as seen:
        assert torch.equal(model.generate(**prompt, do_sample=False, pad_token_id=0), expected)
    assert len(seen.runs) == tokens
    assert heavy_work_left(seen) == []


@pytest.mark.slow
def test_gpt2_generates_eagers_tokens():
    check_generation(built("GPT2LMHeadModel", **GPT2, n_layer=1, initializer_range=0.5), 6)


@pytest.mark.slow
def test_pretrained_gpt2_generates_eagers_tokens():
    check_generation(transformers.GPT2LMHeadModel.from_pretrained("openai-community/gpt2"), 12)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", lambda: sentences(16, 32)),
        ("google-bert/bert-base-uncased", lambda: sentences(1, 128)),
        ("google/vit-base-patch16-224", lambda: pixels(224)),
        ("microsoft/resnet-50", lambda: pixels(224)),
        ("openai/whisper-tiny", lambda: {"input_features": torch.randn(1, 80, 3000)}),
    ],
)
def test_pretrained_models(name, inputs):
    model = transformers.AutoModel.from_pretrained(name)
    check_model(model.encoder if "whisper" in name else model, inputs())


@pytest.mark.slow
def test_the_whole_speaker_encoder():
    check_model(SpeakerEncoder(), {"x": torch.randn(64, 50, 40)}, {"x": torch.randn(1, 160, 40)})


@pytest.mark.slow
def test_resident_memory_stays_flat_over_many_shapes():
    source = """
        import random, torch, transformers
        from treadle import _native

        def resident_pages():
            with open("/proc/self/statm") as status:
                return int(status.read().split()[1])

        configuration = transformers.BertConfig(
            hidden_size=64, num_hidden_layers=4, num_attention_heads=4, intermediate_size=128
        )
        model = transformers.BertModel(configuration).eval()
        fast = torch.compile(model, backend="treadle", dynamic=True, options={"freeze": True})
        shapes = [(batch, length) for batch in range(2, 12) for length in range(12, 212)]
        random.Random(0).shuffle(shapes)
        with torch.no_grad():
            for count, shape in enumerate(shapes, 1):
                fast(torch.ones(shape, dtype=torch.long))
                if count in (100, 2000):
                    print(resident_pages())
        print(_native.call_counts()["program"])
    """
    early, late, calls = map(int, run_python(source).split())
    assert calls == 2000
    assert late <= 1.05 * early
