"""The convolution suites' problems, sampled reference and contenders, on tiny layers."""

import numpy as np
import pytest
import torch

from bench.conv import modules, problems, reference
from bench.conv.layer import make_layer
from bench.rivals import Rivals
from bench.session import Session
from support import counting
from treadle._bench import benchdnn, contenders, conv_sizes
from treadle._bench.conv_sizes import Axis
from treadle._bench.errors import CannotRunError, WorkloadError

TINY = [
    "ic5oc7ih9kh3ph1",
    "g2ic12oc20ih11iw8oh6ow4kh3kw2sh2sw3ph1pw0",
    "g4ic4oc8iw20kw5dw1pw3",
    "mb1ic3oc4id6kd3sd2pd1",
]


def parse_one(line):
    [problem] = benchdnn.parse([line], "given")
    return problem


@pytest.mark.parametrize(
    ("line", "axes"),
    [
        ("ih224oh112kh7sh2ph3", [Axis(224, 112, 7, 2, 1, 3, 3)] * 2),
        ("ih56oh28kh1sh2", [Axis(56, 28, 1, 2, 1, 0, 0)] * 2),
        ("iw10ow10kw4", [Axis(10, 10, 4, 1, 1, 1, 2)]),
        ("id33kd3dd5pd6", [Axis(33, 33, 3, 1, 6, 6, 6)] * 3),
        ("ih5iw7kh1kw3", [Axis(5, 5, 1, 1, 1, 0, 0), Axis(7, 5, 3, 1, 1, 0, 0)]),
    ],
)
def test_missing_sizes_follow_from_the_others(line, axes):
    assert list(conv_sizes.sizes(parse_one(f"ic2oc2{line}")).axes) == axes


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("ic2oc2kh3", "lacks the key 'ih'"),
        ("ic2oc2ih5kh3t4", "unknown key 't'"),
        ("ic2oc2ih5kh3sh0", "sh is 0; expected 1 or more"),
        ("ic2oc2ih5kh3ph-1", "ph is -1; expected 0 or more"),
        ("g3ic3oc4ih5kh3", "g is 3; it must divide ic and oc"),
        ("ic2oc2ih2kh3", "the kernel is larger than the padded input"),
        ("ic2oc2ih9oh2kh3", "oh is 2; expected 7 or more"),
        ("ic2oc2id9999kd1", r"over 2\^30 elements"),
    ],
)
def test_a_bad_problem_is_refused_with_its_cause(line, cause):
    with pytest.raises(WorkloadError, match=cause):
        conv_sizes.sizes(parse_one(line))


def test_the_workload_takes_the_suites_batch_and_own_problems_keep_theirs():
    def batches(*lines):
        session = Session(Rivals({}, {}), [1], 0, [parse_one(line) for line in lines])
        return [conv_sizes.sizes(each).batch for each in problems.chosen(session, batch=16)]

    assert batches() == [16] * 72
    assert batches("mb3ic2oc2ih5kh3", "ic2oc2ih5") == [3]


@pytest.mark.parametrize("line", TINY)
def test_the_sampled_reference_is_pytorchs(line):
    layer = make_layer(parse_one(line))
    sizes = layer.sizes
    image, weight, gradient = (
        torch.tensor(each).double().movedim(-1, 1).requires_grad_()
        for each in (layer.input, layer.weight, layer.output_gradient)
    )
    ends = [end for axis in reversed(sizes.axes) for end in (axis.padding, axis.padding_end)]
    output = getattr(torch, f"conv{len(sizes.axes)}d")(
        torch.nn.functional.pad(image, ends),
        weight,
        torch.tensor(layer.bias).double(),
        stride=sizes.each("stride"),
        dilation=sizes.each("dilation"),
        groups=sizes.groups,
    )
    results = output, *torch.autograd.grad(output, (image, weight), gradient)
    samplers = reference.sample_image, reference.sample_image, reference.sample_weight
    expected = [*layer.forward_case(None, {}).expected, *layer.gradients_case(None, {}).expected]
    for result, sample, each in zip(results, samplers, expected, strict=True):
        np.testing.assert_allclose(each, sample(result.detach().movedim(1, -1).numpy()), atol=1e-12)


@pytest.mark.parametrize("line", TINY)
@pytest.mark.parametrize("optimized", [False, True])
def test_the_modules_pass_their_checks_in_both_formats(line, optimized):
    layer = make_layer(parse_one(line))
    case = layer.forward_case(modules.frozen(layer, optimized=optimized), {})
    first, last = case.ours(torch.get_num_threads())
    for way in first, last:
        with counting() as calls:
            contenders.check(way, case.expected, case.f32_tolerance, "It")
        assert bool(calls) == optimized


def test_nnpack_enters_only_on_3x3_layers():
    with pytest.raises(CannotRunError, match="not a 3x3 layer"):
        modules.nnpack(make_layer(parse_one("ic2oc2ih5kh1")), 1)(1)
