"""Trains a small LSTM to predict the next character of Treadle's own documentation.

Two copies start from the same weights and see the same batches. One stays plain PyTorch, and the
other goes through `treadle.optimize`. Their losses are printed side by side.
"""

import argparse
import copy
import time
from collections.abc import Sequence
from pathlib import Path

import torch

import treadle

PROJECT = Path(__file__).resolve().parent.parent
BATCH = 16
LENGTH = 64
HIDDEN_SIZE = 128
STEPS_PER_LINE = 25


class CharacterModel(torch.nn.Module):
    def __init__(self, alphabet_size: int) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(alphabet_size, 32)
        self.lstm = torch.nn.LSTM(32, HIDDEN_SIZE, num_layers=2, batch_first=True)
        self.head = torch.nn.Linear(HIDDEN_SIZE, alphabet_size)

    def forward(self, characters: torch.Tensor) -> torch.Tensor:
        states, _ = self.lstm(self.embedding(characters))
        scores: torch.Tensor = self.head(states)
        return scores


class Trainer:
    def __init__(self, model: torch.nn.Module) -> None:
        self.model = model
        self.optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
        self.seconds = 0.0

    def step(self, passages: torch.Tensor) -> float:
        """Learns each character from those before it, and returns the loss."""
        start = time.perf_counter()
        scores = self.model(passages[:, :-1])
        loss = torch.nn.functional.cross_entropy(scores.flatten(0, 1), passages[:, 1:].flatten())
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.seconds += time.perf_counter() - start
        return loss.item()


def read_documentation() -> str:
    paths = [*PROJECT.glob("README.md"), *sorted(PROJECT.glob("docs/*.md"))]
    text = "\n".join(path.read_text(encoding="utf-8-sig") for path in paths)
    if len(text) <= LENGTH:
        raise SystemExit(f"There is no documentation to learn from in {PROJECT}.")
    return text


def train(text: str, steps: int) -> None:
    codes = {character: code for code, character in enumerate(sorted(set(text)))}
    passages = torch.tensor([codes[character] for character in text]).unfold(0, LENGTH + 1, 1)

    torch.manual_seed(0)
    model = CharacterModel(len(codes))
    plain = Trainer(copy.deepcopy(model))
    optimized = Trainer(treadle.optimize(model))  # The one line that Treadle adds.

    print(f"{len(text)} characters, {len(codes)} different ones. The loss, in nats per character:")
    print("Step   PyTorch   Treadle  Difference")
    for step in range(1, steps + 1):
        batch = passages[torch.randint(len(passages), (BATCH,))]
        theirs, ours = plain.step(batch), optimized.step(batch)
        if step in (1, steps) or step % STEPS_PER_LINE == 0:
            print(f"{step:4}  {theirs:8.5f}  {ours:8.5f}  {abs(ours - theirs):10.1e}")
    print(f"PyTorch took {plain.seconds:.1f} s, and Treadle {optimized.seconds:.1f} s.")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300, help="default: 300")
    steps = parser.parse_args(arguments).steps
    if steps < 1:
        parser.error(f"--steps is {steps}; expected 1 or more")
    train(read_documentation(), steps)


if __name__ == "__main__":
    main()
