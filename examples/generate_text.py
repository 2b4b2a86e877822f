"""Continues a text with a decoder from an ONNX file. It needs no PyTorch.

pip install tokenizers
python examples/generate_text.py model.onnx tokenizer.json "The mill by the river" --quantize int8
"""

import argparse
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import treadle


def _fixed(size: int | str | None) -> int:
    """Some files leave the size of a head open. An empty past needs none."""
    return size if isinstance(size, int) else 0


def generate(model: treadle.Model, prompt: Sequence[int]) -> Iterator[int]:
    """The likeliest next token, again and again."""
    names = {each.name for each in model.inputs}
    inputs = {
        each.name: np.zeros((1, _fixed(each.shape[1]), 0, _fixed(each.shape[3])), each.dtype)
        for each in model.inputs
        if each.name.startswith("past_key_values.") and each.shape
    }
    tokens, seen = list(prompt), 0
    while True:
        positions = np.arange(seen, seen := seen + len(tokens))
        inputs["input_ids"] = np.array([tokens])
        inputs["attention_mask"] = np.ones((1, seen), np.int64)
        inputs["position_ids"] = positions[None]
        outputs = model(**{name: array for name, array in inputs.items() if name in names})
        tokens = [int(outputs.pop("logits")[0, -1].argmax())]
        yield tokens[0]
        # A present that comes back as it is grows in place.
        for name, present in outputs.items():
            inputs[name.replace("present.", "past_key_values.")] = present


def main() -> None:
    parser = argparse.ArgumentParser(description="Continues a text.")
    parser.add_argument("model", help="an ONNX file with past_key_values.* and present.*")
    parser.add_argument("tokenizer", help="its tokenizer.json")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=64, help="the most to write")
    parser.add_argument("--quantize", choices=["int8", "int4"])
    given = parser.parse_args()

    tokenizer = Tokenizer.from_file(given.tokenizer)
    prompt = tokenizer.encode(given.prompt).ids
    if not prompt:
        parser.error("the prompt is empty")
    model = treadle.load(given.model, quantize=given.quantize)
    ends = {id for id, token in tokenizer.get_added_tokens_decoder().items() if token.special}
    written = itertools.takewhile(lambda token: token not in ends, generate(model, prompt))
    text = DecodeStream(skip_special_tokens=True)
    for token in itertools.chain(prompt, itertools.islice(written, given.tokens)):
        print(text.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
