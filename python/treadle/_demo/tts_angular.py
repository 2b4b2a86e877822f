"""A speaker encoder: three LSTMs turn frames of speech into one vector for the voice."""

import torch

from treadle._demo.showcase import Showcase

_MEL_BANDS = 40
_HIDDEN_SIZE = 768
_EMBEDDING_SIZE = 256


class _Block(torch.nn.Module):
    def __init__(self, input_size: int) -> None:
        super().__init__()
        self.lstm = torch.nn.LSTM(input_size, _HIDDEN_SIZE, batch_first=True)
        self.linear = torch.nn.Linear(_HIDDEN_SIZE, _EMBEDDING_SIZE, bias=False)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        projected: torch.Tensor = self.linear(self.lstm(frames)[0])
        return projected


class _SpeakerEncoder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        input_sizes = _MEL_BANDS, _EMBEDDING_SIZE, _EMBEDDING_SIZE
        self.blocks = torch.nn.Sequential(*map(_Block, input_sizes))

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.normalize(self.blocks(frames)[:, -1], dim=1)


def load() -> Showcase:
    inputs = {
        f"{batch} x {steps} frames": {"frames": seeded_frames(batch, steps)}
        for batch, steps in [(1, 160), (64, 50)]
    }
    title = "tts_angular, a speaker encoder of three LSTMs, with seeded weights and frames"
    return Showcase(title, seeded_model().eval(), inputs)


def seeded_model() -> torch.nn.Module:
    torch.manual_seed(0)
    return _SpeakerEncoder()


def seeded_frames(batch: int, steps: int) -> torch.Tensor:
    return torch.randn(batch, steps, _MEL_BANDS, generator=torch.Generator().manual_seed(0))
