"""Text that SmolLM2 writes through `generate`, in PyTorch and on Treadle in int8."""

import copy
import statistics
from functools import partial
from typing import Any

import rich.console
import torch
import transformers

import treadle
from treadle._bench import timing
from treadle._demo.downloads import WEIGHT_FILES, UnavailableError, download

_NAME = "HuggingFaceTB/SmolLM2-135M"
_FILES = [*WEIGHT_FILES, "tokenizer.json", "tokenizer_config.json"]
_PROMPT = "To weave cloth on a loom, you first"
_TOKENS = 32


def show(console: rich.console.Console) -> None:
    try:
        folder = download(_NAME, _FILES)
    except UnavailableError as error:
        console.print(f"\n{error}\nSo no text is generated.", soft_wrap=True)
        return
    console.print(f"\n{_NAME}, pretrained", style="bold", soft_wrap=True)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    race(model, transformers.AutoTokenizer.from_pretrained(folder), console)


def race(model: Any, tokenizer: Any, console: rich.console.Console) -> None:
    plain = copy.deepcopy(model)  # Faster than weights that lie unaligned in a mapped file.
    fast = treadle.optimize(model, freeze=True, compile=True, quantize="int8")
    prompt = tokenizer(_PROMPT, return_tensors="pt").input_ids

    def write(writer: Any) -> str:
        lengths = {"min_new_tokens": _TOKENS, "max_new_tokens": _TOKENS}
        [tokens] = writer.generate(prompt, do_sample=False, repetition_penalty=1.2, **lengths)
        return " ".join(tokenizer.decode(tokens).split())

    with console.status("Compiling"):
        text, first_call = timing.timed(lambda: write(fast))
    texts = {"Treadle, int8": text, "PyTorch": write(plain)}
    loops = [timing.python_loop(partial(write, writer)) for writer in (fast, plain)]
    times = timing.alternate(loops, 0, fewest_rounds=3)
    for (who, text), seconds in zip(texts.items(), times, strict=True):
        console.print(
            f"{who}, {_TOKENS / statistics.median(seconds):.0f} tokens a second:\n  {text}"
        )
    console.print(f"Speed-up {timing.ratio(*times):.2f}x, after a first call of {first_call:.1f} s")
