"""What `treadle bench` makes of problems, batch files and oneDNN's logs."""

import io
import sys
import tracemalloc
from pathlib import Path

import pytest

from treadle._bench.errors import BenchError
from treadle._bench.layers import LinearSizes
from treadle._cli.bench import read

CONV = "mb2_ic8oc16_ih14oh14kh3sh1dh0ph1_iw14ow14kw3sw1dw0pw1"
IMAGES = "src:f32:a:blocked:abcd::f0 wei:f32:ap:blocked:Acdb16a::f0 bia:undef::undef:::"
OLD_IMAGES = "src_f32::blocked:abcd:f0 wei_f32:p:blocked:Acdb16a:f0 bia_undef::undef::f0"
SEQUENCES = "src_layer:bf16::blocked:abc::f0 wei_layer:bf16:a:blocked:abdec:80x80x1x20x5:f0"
LSTM = "alg:vanilla_lstm direction:bidirectional_concat activation:undef flags:"


def logged(
    primitive="convolution",
    propagation="forward_training",
    tensors=IMAGES,
    sizes=CONV,
    auxiliary="",
    start="onednn_verbose,v1,primitive,exec,cpu",
    attributes="attr-scratchpad:user",
):
    fields = start, primitive, "jit:avx2", propagation, tensors, attributes, auxiliary, sizes
    return ",".join(fields) + ",0.0798\n"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(content, name="given"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def found(*inputs):
    return [
        (use.first.operator, use.first.shape, layer.data_type, layer.pass_, use.calls)
        for layer, use in read(inputs).layers()
    ]


def skipped(*inputs):
    return {reason: (each.calls, each.first_place) for reason, each in read(inputs).skipped.items()}


ONE_CONV = ("conv", CONV.replace("_", ""), "f32", "forward")


@pytest.mark.parametrize(
    ("start", "tensors"),
    [
        ("dnnl_verbose,exec,cpu", OLD_IMAGES),
        ("onednn_verbose,1700000000123.456,exec,cpu", OLD_IMAGES),
        ("onednn_verbose,primitive,exec,cpu", OLD_IMAGES),
        ("onednn_verbose,v1,primitive,exec,cpu", IMAGES),
        ("onednn_verbose,v1,1700000000123.456,primitive,exec,cpu", IMAGES),
    ],
)
def test_each_versions_exec_lines_count_and_no_others(start, tensors):
    operations = "create:cache_miss", "exec", "exec:check", "exec"
    lines = [logged(start=start.replace("exec", each), tensors=tensors) for each in operations]
    assert found(saved("".join(lines))) == [(*ONE_CONV, 2)]


LOG = f"Loading\n\n{logged()}step 1, loss 0.3\n 40%|██ | {logged()}"
BATCH = '# Mine\n--ip --dt=f32,\\\n  bf16 \\\n--mb=4\n\nic8oc2n"a # b*3" # Comment\n'
SAVINGS = {
    "plain": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "no last newline": lambda text: text[:-1].encode(),
    "undecodable": lambda text: b"# \x80\xff\x00\n" + text.encode(),
}


@pytest.mark.parametrize("save", SAVINGS.values(), ids=SAVINGS)
def test_files_are_read_as_people_save_them(save, monkeypatch):
    assert found(saved(save(LOG))) == [(*ONE_CONV, 2)]
    expected = [("linear", "ic8oc2mb4", dtype, "forward", 3) for dtype in ("f32", "bf16")]
    assert found(saved(save(BATCH))) == expected
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(save(LOG)))))
    assert found("-") == [(*ONE_CONV, 2)]


def test_a_line_cut_anywhere_is_never_another_layer():
    line = logged()
    for end in range(line.index("cpu"), line.rindex(",") + 2):
        workload = read([saved(line + line[:end])])
        assert [use.calls for use in workload.uses.values()] == [1]
        [(reason, skip)] = workload.skipped.items()
        assert ("cut or damaged" in reason, skip.first_place) == (True, "given:2")


def test_each_primitive_and_pass_of_a_log():
    factors = "src_bf16::blocked:ab:f0 wei_bf16::blocked:ba:f0"
    log = [
        logged(),
        logged(propagation="backward_data"),
        logged("deconvolution", "backward_weights", sizes="mb1_ic2oc3_iw7ow14kw3sw2dw0pw1"),
        logged("inner_product", "forward_inference", sizes="mb4ic6oc9"),
        logged("matmul", "undef", factors, "4x6:6x9:4x9", attributes="attr-post-ops:sum"),
        logged("matmul", "undef", factors, "m4n9k6"),
        logged("rnn", "backward", SEQUENCES, "l1t5mb3sic4slc2dhc4dic4", LSTM),
    ]
    assert [(operator, *rest) for operator, _, *rest in found(saved("".join(log)))] == [
        ("conv", "f32", "training forward", 1),
        ("conv", "f32", "input gradient", 1),
        ("deconv", "f32", "weight gradient", 1),
        ("linear", "f32", "forward", 1),
        ("matmul", "bf16", "forward", 2),
        ("rnn", "bf16", "backward", 1),
    ]
    workload = read(["given"])
    *_, matmul, rnn = (layer.sizes for layer in workload.uses)
    assert matmul.transposed == (False, True)
    assert (rnn.cell, rnn.directions, rnn.projection_size) == ("lstm", 2, 0)
    assert workload.ignored_options == {"attr-post-ops"}


def test_int8_lines_are_layers():
    tensors = "src:{}::blocked:ab::f0 wei:s8::blocked:ba::f0 dst:f32::blocked:ab::f0"
    log = [
        logged(tensors=IMAGES.replace("f32", "s8")),
        logged("matmul", "undef", tensors=tensors.format("u8"), sizes="2x3x4:1x4x5"),
        logged("matmul", "undef", tensors=tensors.format("bf16"), sizes="3x4:4x5"),
    ]
    conv, product, weights_alone = read([saved("".join(log))]).uses
    assert conv.data_type == "int8"
    assert (product.data_type, product.sizes) == ("int8", LinearSizes(6, 4, 5))
    assert weights_alone.data_type == "int8 weights"


def test_what_is_skipped_is_counted_and_named():
    log = [
        logged("reorder", "undef", sizes="2x3"),
        logged("reorder", "undef", sizes="4x5"),
        logged(tensors=IMAGES.replace("f32", "s4")),
        logged(tensors=IMAGES.replace("f32", "f64")),
        logged(start="onednn_verbose,exec,gpu"),
        logged(sizes="ic2oc"),
        "onednn_verbose,v1,graph,exec,cpu,100002,conv_post_ops,a;b,,,fpm:strict,x,y,0.1\n",
    ]
    skips = skipped(saved("".join(log)))
    assert [(reason[:16], *rest) for reason, rest in skips.items()] == [
        ("reorder", 2, "given:1"),
        ("s4", 1, "given:3"),
        ("f64", 1, "given:4"),
        ("on the engine gp", 1, "given:5"),
        ("cannot read 'oc'", 1, "given:6"),
        ("graph", 1, "given:7"),
    ]
    batch = "--shuffle 2x3x4 5x6\n--ip --cfg=u8s8f32 --dir=BWD_D ic2oc3n*4\n"
    batch += "--rnn --alg=VANILLA_GRU sic2"
    assert skipped(saved(batch)) == {
        "shuffle": (2, "given:1"),
        "a gradient in int8": (4, "given:2"),
        "--alg=VANILLA_GRU": (1, "given:3"),
    }


@pytest.mark.parametrize(
    ("source", "sizes", "reason"),
    [
        ("sparse:grouped:0:3::f0", "16x32:3x32x24", "a grouped matmul"),
        ("sparse:grouped::f0", "16x32:32x24", "a grouped matmul"),
        ("sparse:csr::f0", "16x32:32x24", "a sparse matmul"),
        ("blocked:ab::f0", "99999x99999:99999x2", "99999x99999:99999x2 has a tensor of over 2^30"),
    ],
)
def test_a_log_goes_on_past_a_matmul_that_cannot_be_timed(source, sizes, reason):
    line = logged("matmul", "undef", f"src:f32::{source} wei:f32::blocked:ab::f0", sizes)
    assert found(saved(line + line + logged())) == [(*ONE_CONV, 1)]
    [(given_reason, count_and_place)] = skipped("given").items()
    assert (given_reason[: len(reason)], count_and_place) == (reason, (2, "given:1"))


def test_a_log_is_streamed():
    name = saved(logged() * 5000)
    tracemalloc.start()
    layers = found(name)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert layers == [(*ONE_CONV, 5000)]
    assert peak < len(logged()) * 5000 / 4


def test_included_files_are_found_beside_their_own_and_share_options(tmp_path):
    (tmp_path / "sets").mkdir()
    saved("ic2oc3 ic4oc5nmy layer*2", "sets/shapes")
    saved("--ip --dir=BWD_D --batch=shapes\n--reset --mb=7 --batch=shapes", "sets/all")
    assert found("--dt=bf16", "sets/all", "ic9oc9") == [
        ("linear", "ic2oc3", "bf16", "input gradient", 1),
        ("linear", "ic4oc5", "bf16", "input gradient", 2),
        ("linear", "ic2oc3mb7", "f32", "forward", 1),
        ("linear", "ic4oc5mb7", "f32", "forward", 2),
        ("linear", "ic9oc9", "bf16", "forward", 1),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("ic2oc3\n\nic2oc", "given:3: cannot read 'oc'"),
        ("\n--batch=./given", "given:2: ./given includes itself"),
        ("--batch=absent", "given:1: there is no batch file 'absent'"),
        ("--dir=UP ic2oc3", "given:1: --dir is 'UP'; expected one of FWD_B"),
        ("--dt=float ic2oc3", "--dt is 'float'"),
        ("--mb=many ic2oc3", "--mb is 'many'"),
        ("--cnov ic2oc3", "cannot read '--cnov'"),
        ("--matmul ic2oc3", "expected two shapes"),
        ("--conv 2x3:3x4", "lacks the key 'ic'"),
        ("ic2oc3n*0", "the count after"),
        (r"--match=\(a ic2oc3", "given:1: --match is .* expected a POSIX basic"),
        (f"--mb={'1,' * 400}1 --dt={'f32,' * 400}f32 ic2oc3", "over 100,000 problems"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_batch_file_is_refused_with_its_place_and_cause(content, cause):
    with pytest.raises(BenchError, match=cause):
        read([saved(content)])


def test_an_endless_file_is_refused():
    with pytest.raises(BenchError, match="too long for a batch file"):
        read([saved(b"x" * (2**24 + 1))])
