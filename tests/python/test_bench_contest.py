"""The harness on a simulated clock, with contenders whose answers and costs are known."""

import importlib.metadata
import json
from types import SimpleNamespace

import numpy as np
import pytest

from bench import command, contest, limits, native, output, preload, rivals
from bench.session import Session
from treadle._bench import benchdnn, contenders, timing
from treadle._bench.errors import CannotRunError, WrongAnswerError

ANSWER = np.array([1.0, 2.0])


class Machine:
    def __init__(self):
        self.now = 0.0
        self.events = []

    def loop(self, seconds, pool="openmp"):
        def run(calls):
            self.now += calls * seconds
            if self.events[-1:] != [seconds]:
                self.events.append(seconds)

        return timing.Loop(run, pool)

    def entry(self, *costs, answer=ANSWER):
        return lambda threads: [
            contenders.Contender(self.loop(cost), lambda: [answer]) for cost in costs
        ]


@pytest.fixture
def machine(monkeypatch):
    machine = Machine()
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: machine.now))
    monkeypatch.setattr(timing, "_wait_for_idle_threads", lambda: machine.events.append("idle"))
    monkeypatch.setattr(native, "treadle", lambda: SimpleNamespace(bench_set_threads=int))
    monkeypatch.setattr(limits, "peak_flops", lambda threads, name: 4e9)
    monkeypatch.setattr(limits, "read_seconds", lambda size, threads: size / 1e9)
    return machine


def hold(cases, absent=(), names=("first", "second"), by_model=False, **options):
    """Each case is Treadle's entry, its rivals' entries and the bytes of its weights."""
    problems = benchdnn.parse([f"mb1n{name}" for name in names[: len(cases)]], "given")
    remaining = iter(cases)

    def prepare(problem):
        ours, theirs, weight_bytes = next(remaining)
        return contest.Case(ours, theirs, [ANSWER], flops=1e6, weight_bytes=weight_bytes, **options)

    session = Session(rivals.Rivals({}, dict(absent)), thread_counts=[1], seconds=0)
    [table] = contest.run(session, "Title", problems, prepare, by_model=by_model)
    return table


def test_the_ratio_is_the_median_of_each_rounds_ratio():
    assert timing.ratio([1, 10, 4], [2, 20, 1]) == 2  # The ratio of the medians is 0.5.


def test_loops_take_turns_and_wait_when_the_pool_changes(machine):
    loops = [machine.loop(1e-3), machine.loop(2e-3), machine.loop(3e-3, pool="other")]
    times = timing.alternate(loops, seconds=0, fewest_rounds=2)
    assert np.allclose(times, [[1e-3] * 2, [2e-3] * 2, [3e-3] * 2])
    assert machine.events == ["idle", 1e-3, 2e-3, "idle", 3e-3, "idle", 2e-3, 1e-3]


def test_ratios_against_the_rivals_fastest_way_and_shares_of_the_limits(machine):
    table = hold(
        [
            (machine.entry(1e-3), {"Rival": machine.entry(9e-3, 8e-3)}, 100),
            (machine.entry(1e-3), {"Rival": machine.entry(5e-4, 7e-3)}, 900_000),
        ]
    )
    assert table.rows == [
        ["first", "mb1", "1000", "1.0", "25%", "25% peak", "8000", "8.00"],
        ["second", "mb1", "1000", "1.0", "25%", "90% of 1 GB/s", "500.0", "0.50"],
        ["geometric mean", "", "", "", "", "", "", "2.00"],
        ["minimum", "", "", "", "", "", "", "0.50"],
    ]
    [saved] = json.loads(output.as_json({}, [table]))["tables"]
    assert saved["summary"]["Rival"] == pytest.approx({"geometric_mean": 2, "minimum": 0.5})


def test_the_fastest_rival_is_found_for_each_problem(machine):
    cases = [
        (machine.entry(1e-3), {"One": machine.entry(one), "Two": machine.entry(two)}, 1)
        for one, two in [(2e-3, 3e-3), (9e-3, 8e-3)]
    ]
    table = hold(cases, against_fastest=True)
    assert table.headings[-2] == "Fastest rival µs"
    assert [row[-1] for row in table.rows] == ["2.00", "8.00", "4.00", "2.00"]


def test_a_rival_on_another_input_is_held_to_its_own_answer(machine):
    theirs = {"Own": machine.entry(2e-3, answer=-ANSWER), "Ours": machine.entry(2e-3)}
    table = hold([(machine.entry(1e-3), theirs, 1)], expected_of=dict.fromkeys(theirs, (-ANSWER,)))
    assert table.rows[0][6:] == ["2000", "2.00", "wrong answer", ""]


def test_a_long_call_runs_once_a_round(machine):
    assert timing.alternate([machine.loop(1.0)], seconds=0, fewest_rounds=3) == [[1.0] * 3]
    assert machine.now == 3


def test_a_slow_call_gets_three_rounds(machine):
    for seconds, rounds in (0.2, 3), (0.05, 5):
        assert len(timing.alternate([machine.loop(seconds)], seconds=0)[0]) == rounds


def test_a_model_is_judged_by_its_total_time_and_a_group_by_its_mean(machine):
    costs = {"net*3": (1, 2), "net": (5, 1.04), "other:a": (1, 8), "other:b": (4, 2)}
    cases = [
        (machine.entry(ours / 1e3), {"Rival": machine.entry(theirs / 1e3)}, 1)
        for ours, theirs in costs.values()
    ]
    table = hold(cases, names=list(costs), by_model=True)
    assert [[*row[:3], row[-1]] for row in table.rows[6:]] == [
        ["net, total time", "2 layers", "8000", "0.88"],
        ["net, lowest", "mb1", "", "0.21"],
        ["other, geometric mean", "2 layers", "5000", "2.00"],
        ["other, lowest", "mb1", "", "0.50"],
    ]


def test_a_rival_without_a_time_says_why(machine):
    def refuse(threads):
        raise CannotRunError("no such kernel")

    theirs = {
        rivals.ONEDNN: pytest.fail,
        rivals.PYTORCH: pytest.fail,  # Not asked for.
        "Unable": refuse,
        "Wrong": machine.entry(1e-6, answer=ANSWER + 1e-3),
    }
    table = hold([(machine.entry(1e-3), theirs, 1)], absent={rivals.ONEDNN: "missing"})
    assert table.rows[0][6:] == ["missing", "", "cannot run", "", "wrong answer", ""]
    assert table.notes[0] == "Unable on first mb1: cannot run: no such kernel"
    assert table.notes[1] in output.as_markdown({}, [table])


@pytest.mark.parametrize("error", [1e-3, np.nan])
def test_a_wrong_answer_from_treadle_ends_the_run(machine, error):
    with pytest.raises(WrongAnswerError, match="Treadle on mb1 is off by"):
        hold([(machine.entry(1e-3, answer=ANSWER + error), {}, 1)])


def test_a_failure_keeps_the_rows_before_it_and_the_suites_after_it(machine, monkeypatch, tmp_path):
    def prepare(problem):
        answer = -ANSWER if problem.name == "wrong" else ANSWER
        return contest.Case(machine.entry(1e-3, answer=answer), {}, [ANSWER], 1e6, 1)

    def run_suite(name, session):
        second = "wrong" if name == "matmul" else "right"
        problems = benchdnn.parse(["mb1nfirst", f"mb1n{second}"], "given")
        return contest.run(session, name, problems, prepare)

    monkeypatch.setattr(command, "_run_suite", run_suite)
    monkeypatch.setattr(command, "os", SimpleNamespace(environ={}))
    monkeypatch.setattr(native, "isa", lambda: "simulated")
    path = tmp_path / "run.json"
    arguments = "--suites matmul rnn-long --rivals pytorch --threads 1 --seconds 0 --json"
    with pytest.raises(SystemExit, match=r"these suites failed: matmul$"):
        command.main([*arguments.split(), str(path)])
    tables = json.loads(path.read_text())["tables"]
    saved = {table["title"].partition(",")[0]: len(table["results"]) for table in tables}
    assert saved == {"Incomplete: matmul": 1, "rnn-long": 2}


def test_the_rivals_tolerance_is_not_treadles(machine):
    exact, rough = machine.entry(1e-3), machine.entry(1e-3, answer=ANSWER + 1e-4)
    assert hold([(exact, {"Rival": rough}, 1)], rival_tolerance=1e-4).rows[0][-1] == "1.00"
    with pytest.raises(WrongAnswerError):
        hold([(rough, {}, 1)], rival_tolerance=1e-4)


def test_rivals_that_are_missing_or_cannot_be_capped(monkeypatch):
    installed = {"torch": "2.0", "onnxruntime": "1.0", "onnx": "3.0"}

    def version(package):
        if package not in installed:
            raise importlib.metadata.PackageNotFoundError(package)
        return installed[package]

    monkeypatch.setattr(importlib.metadata, "version", version)
    monkeypatch.setattr(preload, "onednn", lambda: None)
    everyone = rivals.BY_OPTION.values()
    assert rivals.find(everyone, "avx2") == rivals.Rivals(
        {"PyTorch": "2.0", "Inductor": "2.0"},
        {
            "oneDNN": "missing",
            "ONNX Runtime": "cannot be capped",
            "OpenVINO": "missing",
            "llama.cpp": "missing",
        },
    )
    assert rivals.find(everyone, None).versions["ONNX Runtime"] == "1.0"
    del installed["onnxruntime"]
    assert rivals.find(everyone, None).absent["ONNX Runtime"] == "missing"


def test_a_name_stays_whole_and_stays_text(machine, capsys):
    name = "[/bold]:smile:|" + "x" * 200
    table = hold([(machine.entry(1e-3), {}, 1)], names=[name])
    output.show(table)
    assert name in capsys.readouterr().out
    assert "| \\[/bold]:smile:\\|xxx" in output.as_markdown({}, [table])
