import gc

import hypothesis
import pytest
import torch

from treadle._bridge import holders, internals
from treadle._compile import fallback

pytest.register_assert_rewrite("compiling", "convolution", "differential", "support", "training")

fallback.raises_failures = True
# Where a worker of pytest-xdist waits for orders. One that arrived would make weights pack again.
holders._WAITS.add(("execnet.gateway_base", "read"))

hypothesis.settings.register_profile(
    "treadle", derandomize=True, deadline=None, database=None, max_examples=60
)
hypothesis.settings.load_profile("treadle")


def pytest_collection_finish():
    """Each compiling call ends with a collection, which can skip all that is imported."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _same_on_every_machine(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(internals, "has_amx", False)
    monkeypatch.delenv("ONEDNN_DEFAULT_FPMATH_MODE", raising=False)
    monkeypatch.delenv("DNNL_DEFAULT_FPMATH_MODE", raising=False)


def _restored(switch):
    before = switch.fp32_precision
    yield switch
    switch.fp32_precision = before


@pytest.fixture
def matmul_switch():
    """PyTorch's switch for fast-math, which is put back after the test."""
    yield from _restored(torch.backends.mkldnn.matmul)


@pytest.fixture
def rnn_switch():
    yield from _restored(torch.backends.mkldnn.rnn)


@pytest.fixture
def conv_switch():
    yield from _restored(torch.backends.mkldnn.conv)
