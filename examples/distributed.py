"""Trains a model with Treadle's layers in several processes, with DistributedDataParallel on gloo.

The model learns to tell the slope of a noisy sweep from its spectrogram. On one machine:

    torchrun --nproc-per-node 2 examples/distributed.py

On two machines, run this on each, with RANK as 0 on the machine called FIRST and 1 on the other:

    OMP_NUM_THREADS=$(nproc) torchrun --nnodes 2 --node-rank RANK --master-addr FIRST \\
        --master-port 29500 examples/distributed.py

Treadle uses as many threads as PyTorch does. With several processes on a machine, torchrun gives
each one thread, unless OMP_NUM_THREADS is set.
"""

import argparse
from collections.abc import Sequence

import torch
from torch import Tensor, distributed, nn

import treadle

BATCH = 16  # For each process.
FRAMES = 24
BANDS = 16
SLOPES = torch.tensor([-0.5, -0.25, 0.25, 0.5])
STEPS_PER_LINE = 20


class SweepModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(1, 16, 3, padding=1), nn.GELU(), nn.Conv2d(16, 32, 1), nn.GELU()
        )
        self.lstm = nn.LSTM(32, 64, batch_first=True)
        self.head = nn.Linear(64, len(SLOPES))

    def forward(self, spectrograms: Tensor) -> Tensor:
        frames = self.features(spectrograms).amax(3).transpose(1, 2)  # At any pitch.
        states, _ = self.lstm(frames)
        scores: Tensor = self.head(states.mean(1))
        return scores


def sweeps(step: int, rank: int) -> tuple[Tensor, Tensor]:
    """One process's spectrograms for one step, and the index of each one's slope."""
    generator = torch.Generator().manual_seed(hash((step, rank)))
    labels = torch.randint(len(SLOPES), (BATCH,), generator=generator)
    starts = BANDS * torch.rand(BATCH, 1, generator=generator)
    pitches = (starts + SLOPES[labels, None] * torch.arange(FRAMES)) % BANDS
    clean = torch.exp(-((torch.arange(BANDS) - pitches[:, None, :, None]) ** 2))
    return clean + 0.1 * torch.randn(clean.shape, generator=generator), labels


def train(model: nn.Module, steps: int) -> None:
    treadle.optimize(model)  # The one line that Treadle adds.
    parallel = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(parallel.parameters(), lr=5e-3)
    rank = distributed.get_rank()

    for step in range(1, steps + 1):
        spectrograms, labels = sweeps(step, rank)
        loss = nn.functional.cross_entropy(parallel(spectrograms), labels)
        optimizer.zero_grad()
        loss.backward()  # Averages the gradients of all processes.
        optimizer.step()
        if rank == 0 and (step in (1, steps) or step % STEPS_PER_LINE == 0):
            print(f"Step {step:4}  loss {loss.item():.4f}")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=200, help="default: 200")
    steps = parser.parse_args(arguments).steps
    if steps < 1:
        parser.error(f"--steps is {steps}; expected 1 or more")
    if not distributed.is_torchelastic_launched():
        parser.error("start this with torchrun, as --help shows")

    torch.manual_seed(0)
    distributed.init_process_group("gloo")
    train(SweepModel(), steps)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
