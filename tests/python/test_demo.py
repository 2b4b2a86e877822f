import re

import huggingface_hub
import pytest
import rich.console
import tokenizers
import torch
import transformers

from support import counting
from treadle._bench import timing
from treadle._cli.main import main
from treadle._demo import downloads, generation, hub, minilm, resnet, showcase

LAYERS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
BERT = {**LAYERS, "intermediate_size": 16, "vocab_size": 50, "max_position_embeddings": 20}
SEQ2SEQ = {"d_model": 12, "vocab_size": 50, "pad_token_id": 1, "eos_token_id": 2} | {
    f"{side}_{size}": count
    for side in ("encoder", "decoder")
    for size, count in [("layers", 1), ("attention_heads", 2), ("ffn_dim", 8)]
}
ONE_CONVOLUTION = {"conv_dim": [4], "conv_stride": [400], "conv_kernel": [400]}


@pytest.fixture(autouse=True)
def _unreachable_hub(monkeypatch, tmp_path):
    def refuse(*arguments, **keywords):
        raise ConnectionError("no route\nand more")

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", refuse)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)


def saved(folder, architecture, sizes):
    kind = getattr(transformers, architecture)
    kind(kind.config_class(**sizes)).save_pretrained(folder)
    return str(folder)


def test_it_shows_a_model_compiled_beside_pytorch(tmp_path, monkeypatch, capsys):
    def alternate(loops, seconds):
        for loop, on_treadle in zip(loops, (False, True), strict=True):
            with counting() as calls:
                loop.run(1)
            assert ("program" in calls) == on_treadle
        return [[0.003], [0.002]]

    monkeypatch.setattr(timing, "alternate", alternate)
    main(["demo", saved(tmp_path / "[bold]", "BertModel", BERT)])
    printed = capsys.readouterr().out
    assert "[bold], BertModel" in printed
    errors = dict(re.findall(r"(f32|int8) +3\.0 ms +2\.0 ms +1\.50x +(\S+)", printed))
    assert float(errors["f32"]) < 1e-4
    assert float(errors["int8"]) < 0.05


def test_it_generates_text_or_says_why_not(capsys):
    generation.show(console := rich.console.Console(width=500))
    assert "no route\nSo no text is generated." in capsys.readouterr().out

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(50)}, "w0"))
    config = transformers.LlamaConfig(**BERT, eos_token_id=None)
    with counting() as calls:
        generation.race(
            transformers.LlamaForCausalLM(config).eval(),
            transformers.PreTrainedTokenizerFast(tokenizer_object=words),
            console,
        )
    assert "program" in calls
    texts = re.findall(r"tokens a second:\n(.*)", capsys.readouterr().out)
    assert [len(text.split()) for text in texts] == [33, 33]


@pytest.mark.parametrize(
    ("architecture", "sizes", "main_shape"),
    [
        ("BertForSequenceClassification", BERT, (1, 10)),
        ("GPT2LMHeadModel", {**LAYERS, "vocab_size": 50}, (1, 32)),
        ("BartForConditionalGeneration", SEQ2SEQ, (1, 32)),
        ("BartForSequenceClassification", SEQ2SEQ, (1, 32)),
        ("ViTModel", {**LAYERS, "image_size": 32, "num_channels": 1}, (1, 1, 32, 32)),
        ("WhisperModel", {**SEQ2SEQ, "max_source_positions": 5}, (1, 80, 10)),
        ("Wav2Vec2ForCTC", {**LAYERS, **ONE_CONVOLUTION}, (1, 32000)),
    ],
)
def test_inputs_follow_from_the_configuration(tmp_path, architecture, sizes, main_shape):
    shown = hub.load(saved(tmp_path, architecture, sizes))
    [inputs] = shown.inputs.values()
    assert type(shown.model).__name__ == architecture
    assert inputs[shown.model.main_input_name].shape == main_shape


def refusal(name):
    with pytest.raises(SystemExit) as ending:
        main(["demo", name])
    assert "\n" not in ending.value.code
    return ending.value.code.removeprefix("treadle: ")


def test_what_cannot_be_loaded_gets_one_line(tmp_path):
    assert refusal("owner/model") == "Cannot get owner/model from the hub: no route"
    assert refusal(str(tmp_path)).startswith(f"Cannot load {tmp_path}: ")


def test_a_missing_package_is_named(tmp_path, monkeypatch):
    def need_timm(name):
        message = transformers.utils.import_utils.TIMM_IMPORT_ERROR
        raise ImportError(message.format("TimmWrapperModel"))

    monkeypatch.setattr(hub, "_pretrained", need_timm)
    assert refusal(str(tmp_path)).endswith("run `pip install timm`")


def test_without_the_hub_it_says_so_and_runs_seeded_weights():
    shown = minilm.load()
    assert "from the hub: no route" in shown.title
    assert "seeded weights" in shown.title
    assert len(showcase.answers(shown.model, shown.inputs[minilm.BATCH])[0]) == 16


def test_a_seeded_classifier_does_not_fade():
    model = resnet.seeded_classifier(transformers.MobileNetV2Config(depth_multiplier=0.25))
    assert 0.01 < model(torch.randn(1, 3, 224, 224)).logits.abs().max() < 100


def test_a_cached_model_needs_no_hub(tmp_path):
    repository = tmp_path / "models--owner--model"
    snapshot = repository / "snapshots" / ("0" * 40)
    snapshot.mkdir(parents=True)
    (snapshot / "config.json").write_text("{}")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(snapshot.name)
    assert downloads.download("owner/model", ["config.json"]) == snapshot
    with pytest.raises(downloads.UnavailableError):
        downloads.download("owner/model", downloads.WEIGHT_FILES)
