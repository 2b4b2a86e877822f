"""Sentence embeddings by all-MiniLM-L6-v2."""

import functools
from collections.abc import Sequence
from pathlib import Path

import torch
import transformers

from treadle._demo.downloads import WEIGHT_FILES, UnavailableError, download
from treadle._demo.showcase import Inputs, Showcase

_NAME = "sentence-transformers/all-MiniLM-L6-v2"
_FILES = [*WEIGHT_FILES, "tokenizer.json", "tokenizer_config.json"]

_QUESTION = "Why did my bread come out flat and heavy?"
SENTENCES = (
    "The night train to Vienna leaves from platform nine.",
    "Dough will not rise if the yeast is old or the water is too hot.",
    "She tuned the cello by ear.",
    "Heavy rain is expected along the coast on Thursday, with gales later in the north.",
    "The library forgives all late fees in the first week of January.",
    "A weaver presses the treadle to lift the warp, then throws the shuttle through the gap.",
    "Our goalkeeper saved two penalties.",
    "Back up the database before you apply the migration, and check that the copy can be restored.",
    "Tomatoes need six hours of sun a day.",
    "The committee put off its vote on the new bridge until the engineers have reported.",
    "Octopuses can taste what they touch.",
    "If the chain slips when you climb a hill, the rear sprockets are probably worn.",
    "Interest rates were left unchanged for the third month running.",
    "He read the last chapter twice, then lent the novel to his sister.",
    "Jupiter is the brightest object in the evening sky this month, apart from the Moon.",
    "Please water the ferns while we are away.",
)
BATCH = f"{len(SENTENCES)} sentences"


def folder() -> Path:
    return download(_NAME, _FILES)


def load() -> Showcase:
    try:
        files = folder()
    except UnavailableError as error:
        title = f"{error}\nThe architecture of {_NAME}, with seeded weights and tokens"
        model, one, many = _seeded_model(), _seeded_tokens([_QUESTION]), _seeded_tokens(SENTENCES)
        remark = None
    else:
        title = f"{_NAME}, pretrained"
        model = transformers.AutoModel.from_pretrained(files)
        tokenizer = transformers.AutoTokenizer.from_pretrained(files)
        one = dict(tokenizer([_QUESTION], return_tensors="pt"))
        many = dict(tokenizer(list(SENTENCES), padding=True, return_tensors="pt"))
        remark = functools.partial(_search, one, many)
    return Showcase(title, model.eval(), {"1 sentence": one, BATCH: many}, remark)


def _embed(tokens: Inputs, model: torch.nn.Module) -> torch.Tensor:
    """The mean over each sentence's tokens, at unit length, as the model was trained."""
    states = model(**tokens).last_hidden_state
    sums = (states * tokens["attention_mask"].unsqueeze(-1)).sum(dim=1)
    return torch.nn.functional.normalize(sums, dim=1)


def _search(question: Inputs, sentences: Inputs, model: torch.nn.Module) -> str:
    similarities = _embed(sentences, model) @ _embed(question, model)[0]
    return f'Closest to "{_QUESTION}"\n        is "{SENTENCES[int(similarities.argmax())]}"'


def _seeded_model() -> torch.nn.Module:
    torch.manual_seed(0)
    config = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    model: torch.nn.Module = transformers.BertModel(config)
    return model


def _seeded_tokens(sentences: Sequence[str]) -> Inputs:
    """The vocabulary is on the hub too. A token for each word, the stop and the two ends."""
    lengths = torch.tensor([len(sentence.split()) + 3 for sentence in sentences])
    mask = (torch.arange(int(lengths.max())) < lengths.unsqueeze(1)).long()
    words = torch.randint(1000, 30000, mask.shape, generator=torch.Generator().manual_seed(0))
    return {"input_ids": words * mask, "attention_mask": mask}
