"""The example of distributed training, with this file as the program of two ranks on loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from examples import distributed
from support import assert_close, counting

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


@pytest.mark.parametrize(
    ("arguments", "message"), [(["--steps", "0"], "expected 1 or more"), ([], "with torchrun")]
)
def test_the_example_refuses_no_steps_and_a_start_without_torchrun(arguments, message, capsys):
    with pytest.raises(SystemExit):
        distributed.main(arguments)
    assert message in capsys.readouterr().err


if __name__ == "__main__":
    run_rank(Path(sys.argv[1]))
