"""A recurrent problem as an `nn.LSTM` or `nn.GRU` and its arguments."""

from bench.rnn.network import Network
from treadle._bench import torch_calls
from treadle._bench.contenders import Entry


def call(network: Network) -> torch_calls.Call:
    import torch

    from treadle._bench import modules

    sizes = network.sizes
    module = modules.rnn(sizes)
    for parameter, values in zip(module.parameters(), network.parameters, strict=True):
        parameter.detach().copy_(torch.from_numpy(values))
    states = tuple(torch.tensor(state) for state in network.states)
    arguments = torch.tensor(network.input), states[0] if sizes.gru else states
    return torch_calls.Call(module, arguments)


def pytorch_ways(network: Network, entry: Entry) -> Entry:
    """PyTorch hands only the plain LSTM to oneDNN, so only there is it a choice."""
    if network.sizes.gru or network.sizes.projection_size:
        return entry
    return torch_calls.with_and_without_onednn(entry)
