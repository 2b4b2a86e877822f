"""The guide to serving, and its example."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch

from support import assert_close, run_python
from treadle._cli.main import main
from treadle._report import onnx_file

PROJECT = Path(__file__).parents[2]
GUIDE = (PROJECT / "docs/serving.md").read_text(encoding="utf-8")


def blocks(language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", GUIDE, re.MULTILINE | re.DOTALL))


@pytest.mark.filterwarnings("ignore")  # The exporter's, about itself.
def test_the_guides_code_and_commands_run(monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(onnx_file, "_TIMING_SECONDS", 0)
    names = {}
    exec(blocks("python"), names)
    features = names["requests"][1]
    expected = names["network"](torch.from_numpy(features))
    assert_close(names["answers"][1], expected)
    np.save("features.npy", features)
    for line in blocks("sh").splitlines():
        main(shlex.split(line)[1:])
    assert_close(np.load("scores.npy"), expected)
    assert re.findall(r"Inputs: features \[(\d+), 64\]", capsys.readouterr().out) == ["5", "32"]


def test_the_embedding_service_knows_meaning_and_never_imports_pytorch():
    script = f"""
        import sys
        from concurrent.futures import ThreadPoolExecutor

        import numpy as np

        sys.path.insert(0, {str(PROJECT / "examples")!r})
        from embedding_service import create_app

        app = create_app()

        def post(body):
            return app.test_client().post("/embed", json=body)

        def embed(*texts):
            return np.array(post({{"texts": texts}}).json["embeddings"])

        texts = ["A cat sleeps on the sofa.", "A kitten naps.", "Interest rates rose again in May."]
        cat, kitten, rates = together = embed(*texts)
        assert together.shape == (3, 384)
        assert cat @ kitten > 0.4 and abs(cat @ rates) < 0.2
        with ThreadPoolExecutor(3) as pool:
            alone = np.concatenate(list(pool.map(embed, texts)))
        assert np.abs(alone - together).max() < 1e-5
        assert np.allclose(np.linalg.norm(embed("", "word " * 600, chr(0xD800)), axis=1), 1)
        for body in [], {{"texts": "one"}}, {{"texts": []}}, {{"texts": [1]}}:
            refusal = post(body)
            assert refusal.status_code == 400 and "texts" in refusal.json["error"]
        print(sorted({{"torch", "transformers", "onnx", "onnxruntime"}} & sys.modules.keys()))
    """
    assert run_python(script, HF_HUB_DISABLE_TELEMETRY="1") == "[]\n"
