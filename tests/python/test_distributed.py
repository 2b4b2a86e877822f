"""The example of distributed training, with this file as the program of two ranks on loopback."""

import copy
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.nn.parallel import DistributedDataParallel

import treadle
from compiling import heavy_work_left
from examples import distributed
from support import assert_close, counting
from treadle._compile.observe import observe

RANKS = range(2)
FORMATS = (torch.contiguous_format, torch.channels_last)


def new_model(memory_format):
    torch.manual_seed(0)
    return distributed.SweepModel().to(memory_format=memory_format)


def run_rank(folder):
    torch.distributed.init_process_group("gloo")
    results = []
    for memory_format in FORMATS:
        model = new_model(memory_format)
        with counting() as calls:
            distributed.train(model, steps=1)
        results.append(([each.grad for each in model.parameters()], dict(calls)))
    torch.save(results, folder / f"{torch.distributed.get_rank()}.pt")
    torch.distributed.destroy_process_group()


def torchrun(*arguments):
    """Returns what the ranks wrote to standard error."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    options = [f"--nproc-per-node={len(RANKS)}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    project = Path(distributed.__file__).parents[1]
    # `timeout` sends a signal that torchrun can catch, so that it stops the ranks too.
    result = subprocess.run(
        ["timeout", "120", sys.executable, "-m", "torch.distributed.run", *options, *arguments],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(project)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return result.stderr


@pytest.mark.slow
def test_two_ranks_get_the_gradients_of_one_process(tmp_path):
    assert "strides" not in torchrun(__file__, tmp_path)

    batches = [distributed.sweeps(1, rank) for rank in RANKS]
    assert not torch.equal(batches[0][0], batches[1][0])
    spectrograms, labels = map(torch.cat, zip(*batches, strict=True))
    plain = new_model(torch.contiguous_format).double()
    torch.nn.functional.cross_entropy(plain(spectrograms.double()), labels).backward()

    for rank in RANKS:
        results = torch.load(tmp_path / f"{rank}.pt")
        assert len(results) == len(FORMATS)
        for gradients, calls in results:
            for gradient, parameter in zip(gradients, plain.parameters(), strict=True):
                assert_close(gradient, parameter.grad)
            for layer, count in {"conv": 2, "rnn": 1, "linear": 1}.items():
                assert calls[layer] == calls[f"{layer}_backward"] == count


@pytest.fixture
def _group_of_one(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


class Residual(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.outer = torch.nn.Linear(256, 1024), torch.nn.Linear(1024, 256)

    def forward(self, x):
        return x + self.outer(self.inner(x).relu())


@pytest.mark.usefixtures("_group_of_one")
def test_reductions_overlap_a_compiled_backward_pass():
    def note_reduction(seen, bucket):
        programs_before.append(len(seen.runs))
        return noop_hook(None, bucket)

    model, programs_before = torch.nn.Sequential(*(Residual() for _ in range(3))), []
    stock, x = copy.deepcopy(model), torch.randn(5, 256)
    parallel = DistributedDataParallel(treadle.optimize(model, compile=True), bucket_cap_mb=1)
    with observe() as seen:
        parallel.register_comm_hook(seen, note_reduction)
        parallel(x).sum().backward()  # The first pass has one bucket.
        model.zero_grad()
        del seen.events[:], programs_before[:]
        parallel(x).sum().backward()
    stock(x).sum().backward()
    for ours, theirs in zip(model.parameters(), stock.parameters(), strict=True):
        assert_close(ours.grad, theirs.grad)
    assert not heavy_work_left(seen)
    assert "graph" not in {node.op for node in seen.left}
    assert programs_before[0] < programs_before[1] < len(seen.runs)


@pytest.mark.parametrize(
    ("arguments", "message"), [(["--steps", "0"], "expected 1 or more"), ([], "with torchrun")]
)
def test_the_example_refuses_no_steps_and_a_start_without_torchrun(arguments, message, capsys):
    with pytest.raises(SystemExit):
        distributed.main(arguments)
    assert message in capsys.readouterr().err


if __name__ == "__main__":
    run_rank(Path(sys.argv[1]))
