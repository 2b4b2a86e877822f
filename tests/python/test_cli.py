"""The `treadle` command, from its arguments to what it prints."""

import json
import os
import subprocess
import sys

import pytest
import torch

import treadle
from support import counting, run_python
from treadle._bench import measure, modules, timing, torch_calls
from treadle._bridge import internals
from treadle._cli import bench
from treadle._cli.main import main

THREADS = str(torch.get_num_threads())


@pytest.fixture
def timed(monkeypatch):
    """Treadle takes 2 ms and PyTorch 3. It holds the extension's calls in each timed loop."""
    seen = []

    def alternate(loops, seconds, fewest_rounds=None):
        if fewest_rounds is None:
            for loop in loops:
                with counting() as calls:
                    loop.run(1)
                seen.append(calls)
        return [[0.002], [0.003], [0.004]][: len(loops)]

    monkeypatch.setattr(timing, "alternate", alternate)
    return seen


def failure(*arguments):
    with pytest.raises(SystemExit) as ending:
        main(arguments)
    assert "\n" not in ending.value.code
    return ending.value.code


def test_info_and_the_other_commands_with_numpy_alone():
    printed = run_python(
        """
        import sys
        sys.modules["torch"] = sys.modules["transformers"] = None
        from treadle._cli.main import main
        for arguments in ["info"], ["demo"], ["bench", "ic2oc3"], ["--version"]:
            try:
                main(arguments)
            except SystemExit as ending:
                print(ending.code)
        """,
        TREADLE_MAX_ISA="portable",
        OMP_NUM_THREADS="3",
    )
    *info, demo, timing_, version, _ = printed.splitlines()
    facts = {line[:19].strip(): line[19:] for line in info}
    assert facts["Kernels in use"] == "portable (TREADLE_MAX_ISA=portable)"
    assert treadle.isa() in facts["Kernels available"].split(", ")
    assert facts["Threads"] == "3"
    assert demo == "treadle: demo needs torch and transformers; run: pip install torch transformers"
    assert timing_ == "treadle: bench needs torch; run: pip install torch"
    assert version == f"treadle {treadle.__version__}"


@pytest.mark.parametrize(
    "inputs",
    [
        "--ip --dt=f32,bf16 --dir=FWD_B,BWD_D,BWD_WB mb5ic7oc9",
        "--conv --dir=FWD_I,BWD_D,BWD_W g2ic4oc6ih9oh9kh4",
        "--dt=bf16 ic3oc4id5kd3",
        "--deconv --dir=FWD_B,BWD_DW ic3oc4ih5oh10kh3sh2ph1",
        "--dt=f32,bf16 --wtag=acb 2x3x4:1x4x5",
        "--rnn --alg=VANILLA_LSTM,LBR_GRU --prop=FWD_D,BWD_DW --direction=concat l2t3sic4",
        "--rnn --dt=bf16 t3sic2dhc5dic2 --alg=VANILLA_RNN t3sic4",
        "--ip --dt=u8:s8:f32,s8,f32:s8:f32 mb5ic200oc90",
        "--dt=u8:s8:u8 g2ic4oc6ih9oh9kh4 ic5oc4iw9kw3 --deconv ic3oc4ih5oh10kh3sh2ph1",
        "--dt=s8:s8:s32 2x3x40:1x40x5 --wtag=acb 2x3x40:2x40x5",
        "--rnn --cfg=u8u8u8f32 --alg=VANILLA_LSTM,LBR_GRU t3sic70",
        "--bnorm --flags=CH,CHR,GC --dir=FWD_I,BWD_DW --dt=f32,bf16 mb3ic4iw7",
        "--lnorm --flags=CH,CHM --dir=FWD_D,BWD_DW 2x3x40 --gnorm --dir=BWD_D g2ic6iw7",
        "--softmax --alg=SOFTMAX,LOGSOFTMAX --dir=FWD_D,BWD_D --sdt=f32,bf16 2x9x3",
        "--pool --alg=max,avg_np,avg_p --dir=FWD_D,BWD_D ic3ih8oh4kh3sh2ph0",
        "--eltwise --alg=relu,clip,gelu_erf --alpha=0.5 --beta=2 --dir=BWD_D --dt=bf16 900",
    ],
)
def test_every_layer_is_timed_on_treadle_and_on_pytorch(inputs, timed, capsys):
    main(["bench", *inputs.split(), "--json", "--threads", THREADS])
    printed = capsys.readouterr()
    report = json.loads(printed.out)
    assert (report["skipped"], printed.err) == ([], "")
    assert [bool(calls) for calls in timed] == [True, False] * len(report["layers"])
    for layer, calls in zip(report["layers"], timed[::2], strict=True):
        assert any("backward" in name for name in calls) == ("forward" not in layer["pass"])


@pytest.mark.parametrize("sizes", ["iw7ow14kw3sw2pw1", "iw7kw4sw2pw1", "iw7ow11kw3dw2", "iw5kw3"])
def test_a_deconvolution_has_the_output_that_it_names(sizes):
    [layer] = bench.read(["--deconv", f"ic2oc3{sizes}"]).uses
    call = modules.seeded(layer)
    assert call.module(*call.arguments).movedim(1, -1).shape == layer.sizes.output_shape


def test_the_total_is_weighted_by_calls_and_names_stay_text(timed, capsys):
    inputs = ["ic2oc3n[/b]:smile:\x1b[2J*4", "mb2ic2oc3", "ic5oc3", "--dt=f64", "ic2oc3"]
    main(["bench", *inputs])
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert r"linear f32 ic2oc3 [/b]:smile:\x1b[2J forward 5 3.0000 2.0000 1.50x" in lines
    assert "Total, weighted by calls 6 18.0000 12.0000 1.50x" in lines
    assert "Skipped 1 call, at argument 5: f64" in lines


def test_a_wrong_answer_is_not_timed_and_fails_the_run(timed, monkeypatch, capsys):
    def spoil(model, **options):
        model.bias.data += model.out_features == 3
        treadle.optimize(model, **options)

    monkeypatch.setattr(torch_calls, "optimize", spoil)
    assert "argument 1: Treadle is off by" in failure("bench", "ic2oc3", "ic2oc4", "--json")
    report = json.loads(capsys.readouterr().out)
    assert [layer["problem"] for layer in report["layers"]] == ["ic2oc4"]


def test_what_treadle_leaves_to_pytorch_is_not_timed(monkeypatch):
    monkeypatch.setattr(internals, "has_amx", True)
    assert "leaves it to PyTorch" in failure("bench", "--dt=bf16", "ic2oc3")


def test_an_interrupted_run_prints_nothing(monkeypatch, capsys):
    def interrupt(layer, threads):
        raise KeyboardInterrupt

    monkeypatch.setattr(measure, "measure", interrupt)
    with pytest.raises(SystemExit, match="130"):
        main(["bench", "--json", "ic2oc3"])
    assert capsys.readouterr() == ("", "")


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "treadle", "info"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ([], "needs a log, a batch file or a problem"),
        (["absent.log"], "absent.log: no such file"),
        (["--conv", "absent.log"], "absent.log: no such file"),
        (["."], ".: Is a directory"),
        ([os.devnull, "ic2oc3"], f"{os.devnull}: there is no problem in it"),
        (["--conv"], "nothing to time"),
        (["--dt=f64", "ic2oc3"], "nothing to time; skipped 1 call, at argument 2: f64"),
        (["--thread=2", "ic2oc3"], "unknown option --thread"),
    ],
)
def test_an_error_is_one_line(inputs, cause):
    assert cause in failure("bench", *inputs)
