"""Models in DataLoader workers, which are forked after the parent has used its threads."""

import pytest
import torch

import treadle
from support import assert_close, counting


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv1d(8, 64, 3)
        self.lstm = torch.nn.LSTM(64, 96, batch_first=True)
        self.linear = torch.nn.Linear(96, 128)

    def forward(self, x):
        return self.linear(self.lstm(self.conv(x).mT)[0])


class Features(torch.utils.data.Dataset):
    def __init__(self, model):
        self.model = model
        self.inputs = torch.randn(12, 4, 8, 50)

    def __len__(self):
        return len(self.inputs)

    @torch.no_grad()
    def __getitem__(self, index):
        with counting() as calls:
            output = self.model(self.inputs[index])
        return output, dict(calls)


@pytest.mark.parametrize("options", [{}, {"freeze": True}, {"freeze": True, "compile": True}])
def test_workers_make_the_parents_calls_and_get_its_answers(options):
    torch.manual_seed(0)
    features = Features(Model().eval())
    with torch.no_grad():
        expected = [features.model(x) for x in features.inputs]
    treadle.optimize(features.model, **options)
    features[0]
    _, parents_calls = features[0]
    assert parents_calls

    loader = torch.utils.data.DataLoader(
        features, batch_size=None, num_workers=2, multiprocessing_context="fork", timeout=120
    )
    for _ in range(2):
        for index, (output, calls) in enumerate(loader):
            assert calls == parents_calls
            assert_close(output, expected[index])
            assert_close(features[index][0], expected[index])
        assert index == len(features) - 1
