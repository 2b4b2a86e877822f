"""The recurrent suites' problems, reference and contenders, on tiny networks."""

import dataclasses

import numpy as np
import pytest
import torch

from bench import arrays, contest, suites
from bench.rivals import Rivals
from bench.rnn import modules, native_loops, problems, reference
from bench.rnn.network import make_network, make_unequal_network
from bench.session import Session
from treadle._bench import benchdnn, contenders, rnn_sizes, timing, torch_calls
from treadle._bench.errors import WorkloadError
from treadle._bench.rnn_sizes import Sizes

TINY = [
    "l2t5mb3sic6slc4",
    "--alg=LBR_GRU l2t5mb3sic6slc4",
    "--direction=concat l2t5mb3sic6slc4",
    "--direction=concat --alg=LBR_GRU l2t5mb1sic6",
    "--direction=concat l2t5mb3sic3slc4dhc7dic3",
]


def chosen(*lines, filters=()):
    own = benchdnn.parse(lines, "given") if lines else ()
    return problems.chosen(Session(Rivals({}, {}), [1], 0, own, filters))


def sizes(line):
    return rnn_sizes.sizes(chosen(line)[0])


def check(entry, expected):
    for way in entry(torch.get_num_threads()):
        contenders.check(way, expected, contest.F32_TOLERANCE, "It")


def test_a_suite_is_chosen_by_its_name_or_its_start():
    assert suites.select(["rnn-b", "linear-packed"]) == ["linear-packed", "rnn-bf16"]
    starts = ["r", "linear", "matmul", "conv", "model", "f", "g", "o", "a", "e"]
    assert suites.select(starts) == list(suites.NAMES)
    assert suites.select(["packed"]) == []


def test_each_problem_runs_with_both_cells_unless_it_is_projected():
    assert len(chosen()) == 23
    names = [problem.name for problem in chosen(filters=["projected", "tagger"])]
    assert names == ["lstm:projected", "bilstm:tagger", "bigru:tagger"]
    assert len(chosen(filters=["gru"])) == 11


def test_own_problems_go_to_their_operator():
    session = Session(Rivals({}, {}), [1], 0, benchdnn.parse(["ic2oc3", "sic4"], "given"))
    assert [problem.shape for problem in session.problems("linear")] == ["ic2oc3"]
    assert [(each.name, rnn_sizes.sizes(each)) for each in problems.chosen(session)] == [
        ("lstm", Sizes("lstm", 1, 1, 1, 2, 4, 4, 0)),
        ("gru", Sizes("gru", 1, 1, 1, 2, 4, 4, 0)),
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("t5slc3", "lacks the key 'sic'"),
        ("t0sic3", "t is 0; expected 1 or more"),
        ("sic3dhc4", "sic is 3; expected the output's width, 4"),
        ("sic5dhc4dic5", "dic is 5; expected less than dhc"),
        ("--alg=LBR_GRU sic2dhc4dic2", "only an LSTM has a projection"),
        ("--alg=VANILLA_GRU sic2", "--alg is 'VANILLA_GRU'; expected one of"),
        ("--direction=sum sic2", "--direction=sum"),
        ("l2000sic2", "l is 2000; expected at most 1024"),
        ("t99999999sic999", r"over 2\^30 elements"),
    ],
)
def test_a_bad_problem_is_refused_with_its_cause(line, cause):
    with pytest.raises(WorkloadError, match=cause):
        chosen(line)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("l1sic4slc2", [[1]]),
        ("l2sic4", [[1, 1], [2]]),
        ("l2sic4slc2", [[1, 1]]),
        ("l3sic4slc2", [[1, 1, 1], [1, 2]]),
        ("--direction=concat l3sic4", [[1, 1, 1]]),
    ],
)
def test_onednn_gets_each_grouping_that_computes_pytorchs_stack(line, expected):
    assert [list(map(len, way)) for way in native_loops.groupings(sizes(line))] == expected


@pytest.mark.parametrize("line", TINY)
def test_the_reference_on_unequal_lengths_is_pytorchs(line, monkeypatch):
    monkeypatch.setattr(reference, "_ROWS_AT_ONCE", 7)
    network = make_unequal_network(dataclasses.replace(sizes(line), batch=3))
    assert sorted(network.lengths) == [3, 5, 7]
    call = modules.call(network)
    sequence, *states = (torch.tensor(each).double() for each in (network.input, *network.states))
    packed = torch.nn.utils.rnn.pack_padded_sequence(
        sequence, network.lengths.tolist(), enforce_sorted=False
    )
    with torch.no_grad():
        output, final = call.module.double()(packed, states[0] if network.sizes.gru else states)
    padded, _ = torch.nn.utils.rnn.pad_packed_sequence(output)
    expected = [padded, *([final] if network.sizes.gru else final)]
    for answer, each in zip(reference.answers(network), expected, strict=True):
        np.testing.assert_allclose(answer, each.numpy(), rtol=0, atol=1e-12)


@pytest.mark.parametrize("batch", [2, 5, 64])
def test_unequal_lengths_have_the_real_steps_of_the_full_batch(batch):
    full = sizes(f"t35mb{batch}sic2")
    unequal = make_unequal_network(full)
    assert (unequal.lengths.min(), unequal.lengths.max()) == (18, 52)
    assert unequal.flops == make_network(full).flops


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("line", TINY)
@pytest.mark.parametrize("optimized", [False, True])
def test_the_modules_pass_their_checks(line, optimized):
    network = make_network(sizes(line))
    gradient = arrays.random(network.sizes.output_shape, seed=0)

    def make():
        return modules.call(network)

    check(torch_calls.inference(make, optimized=optimized), reference.answers(network))
    expected = torch_calls.training_in_f64(make(), gradient)
    check(torch_calls.training(make, gradient, optimized=optimized), expected)


def test_pytorch_enters_with_onednn_on_and_off():
    def state():
        return torch.backends.mkldnn.enabled

    seen = []
    way = contenders.Contender(timing.python_loop(lambda: seen.append(state())), state)
    ways = torch_calls.with_and_without_onednn(lambda threads: [way])(1)
    for each in ways * 2:
        each.loop.run(1)
        assert each.answers() == seen[-1]
    assert seen == [True, False] * 2
