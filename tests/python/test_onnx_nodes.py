"""ONNX's own tests of single nodes. Each must give the right answer, or be refused at load."""

import warnings

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

import treadle

FEWEST_RIGHT = 1000
RANDOM = "test_bernoulli"


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def check(model, case):
    for inputs, outputs in case.data_sets:
        results = model(*map(as_array, inputs)).values()
        for actual, expected in zip(results, map(as_array, outputs), strict=True):
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            if expected.dtype.kind in "biu":
                np.testing.assert_array_equal(actual, expected)
                continue
            # As ONNX's runner does, since one step of bf16 is more than a case's tolerance.
            rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
            np.testing.assert_allclose(
                actual.astype(float), expected.astype(float), rtol, case.atol
            )


@pytest.fixture(scope="module")
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return [case for case in collect_testcases() if not case.name.startswith(RANDOM)]


def test_none_is_wrong_and_most_are_right(cases):
    right, wrong = 0, {}
    for case in cases:
        try:
            model = treadle.load(case.model.SerializeToString())
        except ValueError as refusal:
            if "support" not in str(refusal):
                wrong[case.name] = str(refusal)
            continue
        try:
            check(model, case)
            right += 1
        except (AssertionError, ValueError) as error:
            wrong[case.name] = " ".join(str(error).split())[:300]
    assert not wrong, "\n".join(f"{name}: {why}" for name, why in wrong.items())
    assert right >= FEWEST_RIGHT
