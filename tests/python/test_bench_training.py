"""The parts of the operator and training suites that need no native loop and no compiler."""

import numpy as np
import pytest
import torch
import transformers

from bench import report
from bench.models import fine_tuning, own_process, peak_memory, problems, zoo
from bench.operators import tasks
from bench.rivals import INDUCTOR, PYTORCH
from treadle._bench import contenders
from treadle._bench.errors import CannotRunError
from treadle._bench.operations import Operation


def test_a_task_has_its_channels_last_and_a_blank_for_each_gradient():
    norm = Operation("batch_norm", (2, 3, 4, 5), weight=True, running_statistics=True)
    task = tasks.of_operation(norm, "backward")
    assert task.result_names == ["input_gradient", "weight_gradient"]
    tensors = task.inputs | task.blank_results()
    for name in "input", "output", "output_gradient", "input_gradient":
        assert tensors[name].transpose(0, 2, 3, 1).flags.c_contiguous
    assert np.isnan(tensors["weight_gradient"]).all()
    scale = tensors["weight"] / np.sqrt(tensors["variance"] + 1e-5)
    expected = tensors["output_gradient"] * scale[:, None, None]
    np.testing.assert_allclose(task.expected()[0], expected, rtol=1e-6)


@pytest.mark.parametrize("pass_", ["forward", "backward"])
def test_pytorchs_ways_to_embed_agree(pass_):
    task = tasks.embedding(*problems.parse("mb2t9v5d3"), pass_)
    for way in tasks.on_pytorch(task)(torch.get_num_threads()):
        contenders.check(way, task.expected(), 1e-6, PYTORCH)


def test_lora_trains_its_factors_and_the_head_with_dropout_but_is_checked_without(monkeypatch):
    def tiny():
        config = transformers.DistilBertConfig(dim=4, hidden_dim=6, n_layers=1, n_heads=2)
        return transformers.DistilBertForSequenceClassification(config)

    monkeypatch.setattr(zoo, "_seeded_distilbert", tiny)
    step = fine_tuning.Step(*problems.parse('mb3t5n"compiled:distilbert+lora"'), PYTORCH)
    first, second = step.answers(), step.answers()
    assert [each.shape for each in first] == [(3, 2), (6,), *[(8, 4), (4, 8)] * 2, (4, 4), (2, 4)]
    assert all(each.any() for each in first)
    assert all(map(np.array_equal, first, second))
    assert not torch.equal(step(), step())


def test_memory_is_measured_for_each_timed_contender_in_its_fastest_layout(monkeypatch):
    def run(module, problem, who, layout, threads):
        if who == PYTORCH:
            raise CannotRunError(f"no room for {layout} on {threads}")
        return {"peak": 9e6, "added": 2e6}

    monkeypatch.setattr(own_process, "run", run)
    rivals = {
        PYTORCH: report.Outcome(2.0, 2.0, detail="channels last"),
        INDUCTOR: report.Outcome(excuse="wrong answer"),
        "Fastest rival": report.Outcome(2.0, 2.0),
    }
    result = report.Result("net", "mb1", 1, 0, 1.0, 1.0, 0, 0, "", rivals)
    timed = report.tabulate("Title", 2, [result], {"FMA": 1e9})
    assert timed.rows[0][:5] == ["net", "mb1", "1000000", "2000000", "2.00"]
    table = peak_memory.tabulate(timed, problems.parse("mb1nnet"))
    assert table.rows == [["net", "mb1", "9", "2"]]
    assert table.notes[1:] == ["PyTorch on net: no room for channels last on 2"]
