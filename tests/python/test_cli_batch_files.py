"""The rules of benchdnn's batch files that `treadle bench` follows."""

from pathlib import Path

import pytest

from treadle._bench import machine
from treadle._bench.errors import BenchError
from treadle._cli.bench import read, run


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def batch(content, *before):
    Path("given").write_bytes(content.encode())
    return read([*before, "given"])


def problems(content):
    return [use.first for use in batch(content).uses.values()]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", " \t\n"])
@pytest.mark.parametrize(
    "option",
    [
        "--dt=f32, \\\nbf16",
        "--dt=f32,\\\n\tbf16",
        "--dt=f32 \\\n  ,bf16",
        "--dt= \\\n  f32, \\\n  bf16",
        "--dt=f32,b\\\nf16",
        "--dt=f32, \\ # Both types\nbf16",
        "--dt=f32, \\\n\n# f16, \\\n \\\nbf16",
        "--dt=f32,\\ bf16",
        "# A comment ends with its line \\\n--dt=f32,bf16",
        "\\\n--ip \\\n  --dt=f32,bf16 \\\n  --mb=2 \\",
    ],
)
def test_a_backslash_continues_an_option(option, line_end):
    workload = batch(f"{option}\nic2oc3\n".replace("\n", line_end))
    assert [layer.data_type for layer in workload.uses] == ["f32", "bf16"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("mb4 \\\nic2 \\\noc3 \\\nnfc", [("mb4ic2oc3", "fc", 1)]),
        ("ic2oc1\\\n6 \\", [("ic2oc16", "", 1)]),
        ("2x3: \\\n3x4", [("2x3:3x4", "", 1)]),
        ("2x\\\n5x3:2x3x4", [("2x5x3:2x3x4", "", 1)]),
        ("--strides=3x1: \\\n4x1:4x1\n2x3:3x4", [("2x3:3x4", "", 3)]),
        ('ic2oc3n"a \\\nb" ic4oc5', [("ic2oc3", "a b", 1), ("ic4oc5", "", 2)]),
        ("ic2oc3 \\\nic4oc5", [("ic2oc3", "", 1), ("ic4oc5", "", 2)]),
        ("ic2oc3nfc \\\nsic4", [("ic2oc3", "fc", 1), ("sic4", "", 2)]),
        ("2x3:3x4 \\\n5x6:6x7", [("2x3:3x4", "", 1), ("5x6:6x7", "", 2)]),
    ],
)
def test_a_backslash_joins_the_parts_of_a_problem_and_not_two_problems(content, expected):
    assert [(each.shape, each.name, each.place) for each in problems(content)] == [
        (shape, name, f"given:{line}") for shape, name, line in expected
    ]


def test_a_word_that_is_continued_without_end_is_refused():
    with pytest.raises(BenchError, match=r"given:2: .* over 65,536 characters"):
        batch("ic2oc3\n--attr-post-ops=" + "relu+relu, \\\n" * 7000)


@pytest.mark.parametrize(
    ("content", "name", "count"),
    [("ic2oc3nfc#1*4 # A comment", "fc#1", 4), ('ic2oc3n"fc"*4', "fc", 4), ("ic2oc3#n*4", "", 1)],
)
def test_names_and_comments(content, name, count):
    assert [(each.name, each.count) for each in problems(content)] == [(name, count)]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        (("--dir=BWD_D",), "ic2oc3"),
        (("--dir=FWD_B,FWD_D,BWD_WB", "--dt=bf16"), "ic2oc3ih4kh3"),
        (("--bia-dt=undef",), "ic2oc3"),
        (("--prop=BWD_DW", "--alg=LBR_GRU", "--direction=concat"), "sic4"),
        (("--alg=VANILLA_RNN", "--activation=TANH,LOGISTIC"), "sic4"),
        (("--alg=VANILLA_LSTM,VANILLA_GRU", "--with-peephole=false,true,0,1"), "sic4"),
    ],
)
def test_values_are_read_in_either_case(options, problem):
    swapped = [
        f"{key}={value.swapcase()}" for key, _, value in (each.partition("=") for each in options)
    ]
    expected, actual = (batch(" ".join([*each, problem])) for each in (options, swapped))
    assert (list(actual.uses), actual.skipped) == (list(expected.uses), expected.skipped)


def test_a_matmul_takes_lists_of_layouts():
    workload = batch('-v5 --stag="abx,axb" --wtag=acb 2x3x4:2x4x5')
    assert [layer.sizes.transposed for layer in workload.uses] == [(False, True), (True, True)]


NAMED = 'ic2oc3n"one"\noc4_ic2_n"two*2"\nic2oc35ih8kh3n"a+b"\n4x5:5x6n"none"'


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ("--match=.*one.*", "one none"),
        ('--match=n"one"$', "one"),
        ('--match="tw"', "two"),
        ("--match=ONE", ""),
        (r"--match=\<one\|two", "one two"),
        (r"--match=\(n\)o\1", "none"),
        ("--match=a+b", "a+b"),
        ("--match=*2", "two"),
        (r"--match=oc[[:digit:]]\{2\}", "a+b"),
        ("--match=oc3[^0-9]", "one"),
        ("--match=ic2oc4", "two"),
        ("--match=oc4ic2", "two"),
        ("--match=ic2ih8oc35oh6kh3ph0n", "a+b"),
        ("--match=^--matmul", "none"),
        ("--match=one --match=two", "two"),
        ("--match=one --match=", "one two a+b none"),
        ("--match=one --reset", "one two a+b none"),
    ],
)
def test_match_selects_by_a_basic_regular_expression(options, names):
    workload = batch(f"{options}\n{NAMED}")
    assert [use.first.name for use in workload.uses.values()] == names.split()
    assert not workload.skipped
    assert not workload.ignored_options


def test_match_sees_each_value_of_a_list():
    [layer] = batch("--dir=fwd_b,bwd_d --dt=f32,bf16 --mb=1,8 ic2oc3", "--match=D.*bf16.*mb8").uses
    assert (layer.pass_, layer.data_type, layer.sizes.rows) == ("input gradient", "bf16", 8)


def test_what_match_leaves_out_is_not_skipped():
    workload = batch("--match=one --lrn ic2ih4ls3none ic2ih4ls3ntwo", "--match=one", "sic2dhc3")
    assert {reason: skip.calls for reason, skip in workload.skipped.items()} == {"lrn": 1}
    with pytest.raises(BenchError, match="no problem fits --match"):
        run(["--match=one", "ic2oc3"], 1, as_json=False)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("mb99999ic99999oc2", "over 2^30 elements"),
        ("ic2oc2id9999kd1", "over 2^30 elements"),
        ("99999x99999:99999x2", "over 2^30 elements"),
        ("t99999999sic999", "over 2^30 elements"),
        ("ic20000oc20000", "takes about 19.2 GB of memory; there are 9.0"),
        ("ic8oc8ih900kh450", "over 10^13 operations"),
        ("l2000sic2", "at most 1024"),
        ("1x1x1x1x1x1x1x2x3:1x1x1x1x1x1x1x3x4", "over 8 axes"),
        ("--grouped=0:2:3+5 8x4:2x4x6", "a grouped matmul"),
        ("--grouped=1:2:3+5 4x8:8x6", "a grouped matmul"),
        ("--encoding=csr+0.9:: 4x8:8x6", "a sparse matmul"),
        ("--dt=f32:u2:f32 4x8:8x6", "u2"),
        ("--alg=LBR_GRU sic2dhc4dic2", "only an LSTM has a projection"),
        ("mb0ic2oc3", "mb is 0"),
        ("0x3:3x5", "a size is 0"),
    ],
)
def test_a_layer_that_cannot_be_timed_is_skipped_and_counted(line, reason, monkeypatch):
    monkeypatch.setattr(machine, "memory_bytes", lambda: 9 * 10**9)
    workload = batch(f'ic2oc3\n{line}n"odd*3"\n--reset 2x3:3x4')
    assert [use.first.place for use in workload.uses.values()] == ["given:1", "given:3"]
    [(given_reason, skip)] = workload.skipped.items()
    assert reason in given_reason
    assert (skip.calls, skip.first_place) == (3, "given:2")
