"""A web service that turns sentences into vectors, with no PyTorch.

    pip install flask huggingface_hub tokenizers
    flask --app examples/embedding_service.py run
    curl 127.0.0.1:5000/embed --json '{"texts": ["A cat sleeps.", "A kitten naps."]}'

Every request's thread calls the one model, with no lock.
"""

import numpy as np
from flask import Flask, abort, request
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer
from werkzeug.exceptions import HTTPException

import treadle

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
MOST_TOKENS = 256
MOST_TEXTS = 64
MOST_REQUEST_BYTES = 2**20


class Embedder:
    def __init__(self, quantize: str | None) -> None:
        self._model = treadle.load(_download("onnx/model.onnx"), quantize=quantize)
        self._tokenizer = Tokenizer.from_file(_download("tokenizer.json"))
        self._tokenizer.enable_truncation(MOST_TOKENS)
        self._tokenizer.enable_padding()  # To the longest text of each request.

    def __call__(self, texts: list[str]) -> NDArray[np.float32]:
        """For each text, the mean of its tokens' states, scaled to a length of 1."""
        encodings = self._tokenizer.encode_batch(texts)
        ids = np.array([each.ids for each in encodings], np.int64)
        mask = np.array([each.attention_mask for each in encodings], np.int64)
        outputs = self._model(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))
        sums = outputs["last_hidden_state"].sum(axis=1, where=mask[..., None] == 1)
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def create_app(quantize: str | None = None) -> Flask:
    embedder = Embedder(quantize)
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = MOST_REQUEST_BYTES

    @app.post("/embed")
    def embed() -> dict[str, object]:
        body = request.get_json()
        texts = body.get("texts") if isinstance(body, dict) else None
        if not isinstance(texts, list) or not 1 <= len(texts) <= MOST_TEXTS:
            abort(400, f'expected {{"texts": [...]}}, with 1 to {MOST_TEXTS} of them')
        if not all(isinstance(text, str) for text in texts):
            abort(400, "each of the texts must be a string")
        # JSON can hold half of a surrogate pair, which the tokenizer refuses.
        texts = [text.encode(errors="replace").decode() for text in texts]
        return {"embeddings": embedder(texts).tolist()}

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> tuple[dict[str, object], int]:
        return {"error": error.description}, error.code or 500

    return app


def _download(name: str) -> str:
    return str(hf_hub_download(REPOSITORY, name, revision=REVISION))
