"""Turns the lines that `ONEDNN_VERBOSE=1` prints into benchdnn problems.

A call's line has a marker, then perhaps a version, a timestamp and a component, then `exec`, and
then: engine, primitive, implementation, propagation, tensors, attributes, auxiliary, problem, time.
"""

import re

from treadle._bench import operations
from treadle._bench.errors import UnsupportedError, WorkloadError
from treadle._bench.problem import Problem, parse_problem

_MARKER = re.compile(r"(?:onednn|dnnl)_verbose,")
_EXEC = re.compile(r"(?:v[0-9]+,)?(?:[0-9.]+,)?(?:([a-z]+),)?exec,")
_TIME = re.compile(r"\s*[0-9]+(?:\.[0-9]*)?(?:e[-+]?[0-9]+)?(?![0-9x])")
_FIELDS = 9
_LONGEST_CALL = 2**14
# `src_f32::blocked:abcd:f0`, and in later versions `src:f32::blocked:abcd::f0`.
_TENSOR = re.compile(r"(?:diff_)?([a-z_]+?)[_:]([a-z]+[0-9]\w*):\w*:\w*:(\w*)")

_DRIVERS = {
    "convolution": "conv",
    "deconvolution": "deconv",
    "inner_product": "ip",
    "matmul": "matmul",
    "rnn": "rnn",
    "batch_normalization": "bnorm",
    "group_normalization": "gnorm",
    "eltwise": "eltwise",
    # oneDNN 2 has several names for these.
    **dict.fromkeys(("layer_normalization", "layer_normalization_v2"), "lnorm"),
    **dict.fromkeys(("softmax", "softmax_v2", "logsoftmax"), "softmax"),
    **dict.fromkeys(("pooling", "pooling_v2"), "pool"),
}
_AUXILIARY_KEYS = {
    "eltwise": ("alg", "alpha", "beta"),
    "softmax": ("alg", "axis"),
    "pool": ("alg",),
}
_DIRECTIONS = {
    "undef": "FWD_I",
    "forward_inference": "FWD_I",
    "forward_training": "FWD_D",
    "backward_data": "BWD_D",
    "backward_weights": "BWD_W",
    "backward": "BWD_DW",
}


def is_log_line(line: str) -> bool:
    """A comment in a batch file may quote one."""
    return _MARKER.search(line) is not None and not line.lstrip().startswith("#")


def calls(line: str) -> list[str]:
    """Each call from its engine on, without its time, so that equal calls are equal.

    A program's own output may stand on the same line. A call that is cut short is left whole.
    """
    found = []
    for entry in _MARKER.split(line)[1:]:
        if start := _EXEC.match(entry):
            fields = entry[start.end() :].strip()[:_LONGEST_CALL].split(",")
            if start[1] not in (None, "primitive"):
                fields[1:2] = [start[1]]
            times = (at for at in range(_FIELDS - 1, len(fields)) if _TIME.match(fields[at]))
            end = next(times, None)
            found.append(",".join(fields if end is None else [*fields[:end], "\n"]))
    return found


def problem_of(call: str, place: str) -> Problem:
    fields = call.split(",")
    if len(fields) > 2 and fields[1].isidentifier() and fields[1] not in _DRIVERS:
        raise UnsupportedError(place, fields[1])
    if fields[-1] != "\n" or fields[1] not in _DRIVERS or fields[3] not in _DIRECTIONS:
        raise WorkloadError(place, f"cannot read a line that is cut or damaged: {call[-40:]!r}")
    engine, primitive, _, propagation, tensors, *attributes, auxiliary, sizes, _ = fields
    if engine != "cpu":
        raise UnsupportedError(place, f"on the engine {engine}")
    options = {"driver": _DRIVERS[primitive], "dir": _DIRECTIONS[propagation]}
    if ":sparse:" in tensors:
        kind = "grouped" if ":sparse:grouped" in tensors else "sparse"
        raise UnsupportedError(place, f"a {kind} {primitive}")
    if options["driver"] in operations.DRIVERS:
        options |= _operation_options(options["driver"], tensors, auxiliary, place)
    else:
        options |= _tensor_options(tensors, place)
    for attribute in re.findall(r"attr-[a-z-]+", " ".join(attributes)):
        if attribute != "attr-scratchpad":
            options[attribute] = ""
    if primitive == "rnn":
        options |= _rnn_options(auxiliary)
    return parse_problem(sizes, options, place)


def _tensor_options(tensors: str, place: str) -> dict[str, str]:
    found = filter(None, map(_TENSOR.match, tensors.split()))
    types, layouts = {}, {}
    for tensor in found:
        name = tensor[1].removesuffix("_layer")
        types[name], layouts[name] = tensor[2], tensor[3]
    if not {"src", "wei"} <= types.keys():
        raise WorkloadError(place, f"cannot read the types of src and wei in {tensors[:60]!r}")
    return {
        "dt": f"{types['src']}:{types['wei']}",
        "bia-dt": types.get("bia", "undef"),
        "with-peephole": "true" if any("peephole" in name for name in types) else "false",
        "stag": layouts["src"],
        "wtag": layouts["wei"],
    }


def _operation_options(driver: str, tensors: str, auxiliary: str, place: str) -> dict[str, str]:
    """From, say, `alg:eltwise_relu alpha:0.1 beta:0`. Its first tensor has the type of its data."""
    if not (first := _TENSOR.match(tensors)):
        raise WorkloadError(place, f"cannot read the type of the data in {tensors[:60]!r}")
    given = dict(re.findall(r"(\w+):(\S*)", auxiliary))
    keys = _AUXILIARY_KEYS.get(driver, ("flags",))
    if missing := [key for key in keys if key not in given]:
        raise WorkloadError(place, f"cannot read {missing[0]} in {auxiliary[:60]!r}")
    return {"dt": first[2], **{key: given[key] for key in keys}}


def _rnn_options(auxiliary: str) -> dict[str, str]:
    """From, say, `alg:vanilla_rnn direction:bidirectional_concat activation:eltwise_tanh`."""
    given = dict(re.findall(r"(\w+):(\w+)", auxiliary))
    return {
        "alg": given.get("alg", "").upper(),
        "direction": given.get("direction", "").rpartition("_")[2],
        "activation": given.get("activation", "").removeprefix("eltwise_").upper(),
    }
