"""Fine-tunes a pretrained classifier of text, with each pass of a step as a native program.

pip install transformers
python examples/fine_tune.py                          # On reviews that it makes up.
python examples/fine_tune.py --data labelled.csv      # With the columns "text" and "label".
"""

import argparse
import csv
import itertools
import random
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import treadle

BATCH = 8
MOST_TOKENS = 128
_SUBJECTS = ("The film", "This book", "Our room", "The soup", "Their service", "The concert")
_VERBS = ("was", "seemed", "turned out", "struck us as")
_VERDICTS = {
    "good": ("wonderful", "a delight", "superb", "charming", "worth the wait", "excellent"),
    "bad": ("dreadful", "a mess", "dull", "awful", "a waste of money", "disappointing"),
}


class Sample(NamedTuple):
    text: str
    label: str


def made_up_reviews() -> list[Sample]:
    return [
        Sample(" ".join(words) + ".", label)
        for label, verdicts in _VERDICTS.items()
        for words in itertools.product(_SUBJECTS, _VERBS, verdicts)
    ]


def read_samples(path: Path) -> list[Sample]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(file, restval="")
        if not {"text", "label"} <= {*(rows.fieldnames or ())}:
            raise ValueError(f'its columns are {rows.fieldnames}, expected "text" and "label"')
        samples = [Sample(row["text"], row["label"].strip()) for row in rows]
    if len(samples) < 2 * BATCH or len({sample.label for sample in samples}) < 2:
        raise ValueError(f"expected at least {2 * BATCH} rows and two labels")
    return samples


def fine_tune(name: str, samples: list[Sample], steps: int) -> float:
    """Returns the accuracy on a fifth of the samples, which it does not train on."""
    torch.manual_seed(0)
    draw = random.Random(0)
    draw.shuffle(samples)
    held_out, training = samples[: len(samples) // 5], samples[len(samples) // 5 :]
    labels = sorted({sample.label for sample in samples})
    tokenizer: Any = AutoTokenizer.from_pretrained(name)
    model = AutoModelForSequenceClassification.from_pretrained(name, num_labels=len(labels))

    treadle.optimize(model, compile=True)  # The only line that is Treadle's.

    def encoded(batch: Sequence[Sample]) -> dict[str, torch.Tensor]:
        texts = [sample.text for sample in batch]
        options = {"padding": True, "truncation": True, "max_length": MOST_TOKENS}
        targets = torch.tensor([labels.index(sample.label) for sample in batch])
        return {**tokenizer(texts, return_tensors="pt", **options), "labels": targets}

    optimizer = torch.optim.AdamW(model.train().parameters(), lr=5e-5, fused=True)
    for step in range(1, steps + 1):
        start = time.perf_counter()
        loss = model(**encoded(draw.sample(training, BATCH))).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step == 1 or step % 5 == 0:
            print(f"step {step:4}  loss {loss.item():.4f}  {time.perf_counter() - start:.2f} s")

    model.eval()
    right = 0
    with torch.no_grad():
        for first in range(0, len(held_out), BATCH):
            batch = encoded(held_out[first : first + BATCH])
            right += int((model(**batch).logits.argmax(-1) == batch["labels"]).sum())
    return right / len(held_out)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Fine-tunes a classifier of text.")
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased")
    parser.add_argument("--data", type=Path, help='a CSV file with "text" and "label"')
    parser.add_argument("--steps", type=int, default=30)
    given = parser.parse_args(arguments)
    try:
        samples = made_up_reviews() if given.data is None else read_samples(given.data)
    except (OSError, ValueError, csv.Error) as error:
        parser.error(f"{given.data}: {error}")
    print(f"held-out accuracy {fine_tune(given.model, samples, given.steps):.1%}")


if __name__ == "__main__":
    main()
