"""What `treadle bench` makes of norms, softmax, pooling and activations."""

import random
from pathlib import Path

import pytest

from treadle._bench import functions
from treadle._bench.errors import BenchError
from treadle._bench.operations import Operation
from treadle._cli.bench import read

DATA = "data:f32::blocked:acdb::f0"
ENDS = "src:f32::blocked:abc::f0 dst:f32::blocked:abc::f0 stats:undef::undef:::"
OLD_DATA = "data_f32::blocked:abcd:f0 diff_undef::undef::f0"
WINDOW = "mb2ic8_ih8oh4kh3sh2dh0ph1_iw8ow4kw3sw2dw0pw1"
AFFINE = {"weight": True, "bias": True}

# The primitive, tensors, auxiliary and problem of a line, as oneDNN 3.13 and 2 print them.
LINES = [
    (
        ("batch_normalization", DATA, "flags:GCHR", "mb2ic16ih5iw6"),
        Operation("batch_norm", (2, 16, 5, 6), **AFFINE, running_statistics=True, relu=True),
    ),
    (
        ("batch_normalization", OLD_DATA, "flags:S", "mb8ic5"),
        Operation("batch_norm", (8, 5), **AFFINE),
    ),
    (
        ("group_normalization", ENDS, "flags:H", "g2mb3ic8iw5"),
        Operation("group_norm", (3, 8, 5), bias=True, groups=2),
    ),
    (("layer_normalization", ENDS, "flags:", "2x5x24"), Operation("layer_norm", (2, 5, 24))),
    (
        ("layer_normalization", ENDS, "flags:CM", "5x24"),
        Operation("rms_norm", (5, 24), weight=True),
    ),
    (
        ("softmax", ENDS, "alg:softmax_accurate axis:2", "2x5x3"),
        Operation("softmax", (2, 5, 3), axis=2),
    ),
    (("softmax", ENDS, "alg:softmax_log axis:0", "7"), Operation("log_softmax", (7,))),
    (("logsoftmax", OLD_DATA, "alg:logsoftmax axis:0", "7"), Operation("log_softmax", (7,))),
    *(
        (("eltwise", DATA, f"alg:eltwise_{given}", "2x40"), Operation(kind, (2, 40), **more))
        for given, kind, more in [
            ("relu alpha:0 beta:0", "relu", {}),
            ("relu alpha:0.1 beta:0", "leaky_relu", {"alpha": 0.1}),
            ("clip_v2 alpha:-1 beta:6", "clamp", {"alpha": -1, "beta": 6}),
            ("bounded_relu alpha:6 beta:0", "clamp", {"beta": 6}),
            ("gelu_erf alpha:0 beta:0", "gelu", {}),
            ("swish alpha:1 beta:0", "silu", {}),
            ("logistic_use_dst_for_bwd alpha:0 beta:0", "sigmoid", {}),
            ("hardswish alpha:0.166667 beta:0.5", "hardswish", {}),
        ]
    ),
]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def logged(primitive, tensors, auxiliary, sizes, propagation="forward_training"):
    start = f"onednn_verbose,v1,primitive,exec,cpu,{primitive},jit:avx2,{propagation}"
    return f"{start},{tensors},attr-scratchpad:user,{auxiliary},{sizes},0.008\n"


def given(*lines):
    Path("given").write_text("".join(lines))
    return read(["given"])


@pytest.mark.parametrize(("fields", "expected"), LINES, ids=[each.kind for _, each in LINES])
def test_a_line_of_a_log(fields, expected):
    workload = given(logged(*fields))
    assert [layer.sizes for layer in workload.uses] == [expected]
    assert not workload.ignored_options


def test_the_passes_and_types_of_a_log():
    halves = DATA.replace("f32", "bf16")
    workload = given(
        logged("pooling", halves, "alg:pooling_max", WINDOW),
        logged("pooling_v2", halves, "alg:pooling_max", WINDOW, "backward_data"),
        logged("pooling", DATA, "alg:pooling_avg_exclude_padding", WINDOW),
        logged("layer_normalization", ENDS, "flags:C", "5x24", "backward"),
        logged("layer_normalization", ENDS, "flags:", "5x24", "backward"),
    )
    assert [(each.sizes.kind, each.data_type, each.pass_) for each, _ in workload.layers()] == [
        ("max_pool", "bf16", "training forward"),
        ("max_pool", "bf16", "input gradient"),
        ("average_pool", "f32", "forward"),
        ("layer_norm", "f32", "backward"),
        ("layer_norm", "f32", "input gradient"),
    ]


def test_a_damaged_line_never_ends_the_run():
    lines = [logged(*fields) for fields, _ in LINES]
    lines.append(logged("pooling", DATA, "alg:pooling_avg_include_padding", WINDOW))
    choose = random.Random(0)
    damaged = []
    for line in lines * 100:
        start = choose.randrange(line.index("cpu"), len(line) - 1)
        filling = choose.choice(["", "0", "-1", "x", ",", ":", " ", "nan", "9" * 17])
        damaged.append(line[:start] + filling + line[start + choose.randrange(4) :] + "\n")
    workload = given(*damaged)
    counts = [each.calls for each in (*workload.uses.values(), *workload.skipped.values())]
    assert sum(counts) == len(damaged)


def test_a_batch_file():
    workload = given(
        '--bnorm --flags=,CH ic3ih4_eps0.01_n"steps"\n',
        "--softmax --sdt=bf16 --mb=6 --axis=0,1 2x3\n",
        "--eltwise --alg=TANH_DST 2x3 7\n",
    )
    assert [(layer.sizes, layer.data_type) for layer in workload.uses] == [
        (Operation("batch_norm", (2, 3, 4, 4)), "f32"),
        (Operation("batch_norm", (2, 3, 4, 4), **AFFINE), "f32"),
        (Operation("softmax", (6, 3)), "bf16"),
        (Operation("softmax", (6, 3), axis=1), "bf16"),
        (Operation("tanh", (2, 3)), "f32"),
        (Operation("tanh", (7,)), "f32"),
    ]
    assert next(iter(workload.uses.values())).first.name == "steps"


@pytest.mark.parametrize("algorithm", ["max", "avg_p"])
@pytest.mark.parametrize(
    "sizes", ["ih8oh4kh3sh2ph1", "ih8oh4kh3sh2ph0", "ih7oh4kh2sh2ph0_iw9kw3sw3", "id4kd2", "iw9kw4"]
)
def test_a_pool_has_the_output_that_it_names(algorithm, sizes):
    [layer] = read(["--pool", f"--alg={algorithm}", f"ic2{sizes}"]).uses
    call = functions.seeded(layer.sizes)
    assert call.module(*call.arguments).shape[2:] == layer.sizes.each("output")


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("--bnorm --flags=CHA ic3ih4", "bnorm with the flag A"),
        ("--lnorm --flags=G 3x8", "lnorm with the flag G"),
        ("--bnorm mb2ic3", "fewer than 4 values"),
        ("--gnorm --dir=BWD_W g2ic8", "a weight gradient alone"),
        ("--softmax --axis=2 3x8", "an axis that its shape lacks"),
        ("--softmax 0x8", "a size is 0"),
        ("--pool --dt=s8 ic2ih4kh2", "pool in int8"),
        ("--pool --alg=avg_p ic2ih9kh2dh1", "a dilated average"),
        ("--pool ic2ih9kh3ph2", "over half of its kernel"),
        ("--pool ic2ih9oh9kh2ph0", "padding PyTorch cannot express"),
        ("--eltwise --alg=mish 3x8", "eltwise with the algorithm 'mish'"),
        ("--eltwise --alg=swish --alpha=2 3x8", "swish with alpha 2 and beta 0"),
        ("--eltwise 99999x99999", "over 2^30 elements"),
    ],
)
def test_what_cannot_be_timed_is_skipped_with_its_reason(line, reason):
    workload = given(line)
    [given_reason] = workload.skipped
    assert reason in given_reason
    assert not workload.uses


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--lnorm ic3ih4", "expected one shape"),
        ("--pool 3x4:4x5", "lacks the key 'ic'"),
        ("--gnorm g3ic8ih4", "it must divide ic"),
        ("--softmax --axis=last 3x8", "--axis is 'last'"),
        ("--eltwise --alpha=small 3x8", "--alpha is 'small'"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(line, cause):
    with pytest.raises(BenchError, match=cause):
        given(line)
