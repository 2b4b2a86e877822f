"""A recurrent problem for ONNX Runtime: one node for each layer, with states of its own."""

from collections.abc import Sequence

import numpy as np

from bench import arrays, onnx_calls
from bench.rnn.network import Network, reorder_gates
from treadle._bench.contenders import Array, Contender, Entry
from treadle._bench.errors import CannotRunError

_GRU_GATES = (1, 0, 2)
_LSTM_GATES = (0, 3, 1, 2)


def onnx_runtime(network: Network) -> Entry:
    def enter(threads: int) -> list[Contender]:
        sizes = network.sizes
        if sizes.projection_size:
            raise CannotRunError("ONNX's LSTM has no projection")
        output = arrays.blank(sizes.output_shape)
        final_states = [arrays.blank(state.shape) for state in network.states]
        nodes: list[object] = []
        constants = {"output_shape": np.array(sizes.output_shape)}
        inputs, outputs = {"sequence0": network.input}, {f"sequence{sizes.layers}": output}
        for layer in range(sizes.layers):
            weights = _weights(network, layer)
            initial = _states(network, network.states, "initial", layer)
            final = _states(network, final_states, "final", layer)
            no_lengths = ""
            nodes += _nodes(network, layer, [*weights, no_lengths, *initial], list(final))
            constants |= weights
            inputs |= initial
            outputs |= final
        loop = onnx_calls.loop(nodes, constants, inputs, outputs, threads)
        return [Contender(loop, lambda: [output, *final_states])]

    return enter


def _states(network: Network, states: Sequence[Array], role: str, layer: int) -> dict[str, Array]:
    return {
        f"{role}_{name}{layer}": np.split(state, network.sizes.layers)[layer]
        for name, state in zip(("hidden", "cell"), states, strict=False)
    }


def _weights(network: Network, layer: int) -> dict[str, Array]:
    order = _GRU_GATES if network.sizes.gru else _LSTM_GATES
    directions = [
        [reorder_gates(tensor, order) for tensor in weights.tensors]
        for weights in network.weights[layer]
    ]
    input_weight, hidden_weight, *biases = map(np.stack, zip(*directions, strict=True))
    return {
        f"input_weight{layer}": input_weight,
        f"hidden_weight{layer}": hidden_weight,
        f"biases{layer}": np.hstack(biases),
    }


def _nodes(
    network: Network, layer: int, arguments: Sequence[str], final_states: Sequence[str]
) -> list[object]:
    from onnx import helper

    sizes = network.sizes
    output = f"by_direction{layer}"
    nodes = [
        helper.make_node(
            "GRU" if sizes.gru else "LSTM",
            [f"sequence{layer}", *arguments],
            [output, *final_states],
            hidden_size=sizes.hidden_size,
            direction="bidirectional" if sizes.directions == 2 else "forward",
            **({"linear_before_reset": 1} if sizes.gru else {}),
        )
    ]
    if sizes.directions == 2 and sizes.batch > 1:
        nodes.append(helper.make_node("Transpose", [output], [f"{output}_t"], perm=[0, 2, 1, 3]))
        output += "_t"
    return [*nodes, helper.make_node("Reshape", [output, "output_shape"], [f"sequence{layer + 1}"])]
