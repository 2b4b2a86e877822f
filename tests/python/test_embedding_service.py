"""The example of a service."""

from pathlib import Path

from support import run_python

PROJECT = Path(__file__).parents[2]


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
