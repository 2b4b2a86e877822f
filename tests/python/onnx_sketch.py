"""Small ONNX models, written node by node."""

import numpy as np
import onnxruntime
from onnx import ValueInfoProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import treadle


class Sketch:
    """A node's inputs are names, arrays that become weights, or None for an absent one."""

    def __init__(self, opset=23):
        self.opset = opset
        self.feeds = {}
        self._inputs, self._weights, self._nodes, self._outputs = [], [], [], []

    def input(self, array, free_axes=()):
        name = f"input{len(self.feeds)}"
        array = self.feeds[name] = np.asarray(array)
        shape = [None if axis in free_axes else size for axis, size in enumerate(array.shape)]
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        self._inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def node(self, operator, *inputs, outputs=1, **attributes):
        """`outputs` is a count, or says of each whether it is wanted. The last node's are kept."""
        wanted = [True] * outputs if isinstance(outputs, int) else outputs
        names = [f"node{len(self._nodes)}_{i}" if w else "" for i, w in enumerate(wanted)]
        domain, _, kind = operator.rpartition(".")
        self._nodes.append(
            helper.make_node(kind, map(self._name_of, inputs), names, domain=domain, **attributes)
        )
        self._outputs = [name for name in names if name]
        return names[0] if len(names) == 1 else names

    def fused(self, operator, *inputs, **options):
        return self.node(f"com.microsoft.{operator}", *inputs, **options)

    def model(self):
        outputs = [ValueInfoProto(name=name) for name in self._outputs]
        graph = helper.make_graph(self._nodes, "sketch", self._inputs, outputs, self._weights)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def load(self, **options):
        return treadle.load(self.model().SerializeToString(), **options)

    def by_treadle(self, **options):
        return list(self.load(**options)(**self.feeds).values())

    def by_reference(self):
        return ReferenceEvaluator(self.model()).run(None, self.feeds)

    def by_runtime(self):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(self.model().SerializeToString(), options)
        return session.run(None, self.feeds)

    def steps(self):
        return [step.operation for step in self.load().profile(**self.feeds)]

    def _name_of(self, value):
        if value is None or isinstance(value, str):
            return value or ""
        name = f"weight{len(self._weights)}"
        self._weights.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def floats(random, *shape, scale=1.0):
    return (random.standard_normal(shape) * scale).astype(np.float32)


def scales(random, *shape, around=0.02):
    return np.asarray(random.uniform(0.5, 1.5, shape) * around, np.float32)


def integers(random, dtype, *shape, bound=None):
    """Over the type's whole range, or up to `bound` in size."""
    limits = np.iinfo(dtype)
    least, most = (max(-bound, limits.min), bound) if bound else (limits.min, limits.max)
    return np.asarray(random.integers(least, most, shape, endpoint=True), dtype)


def assert_equal(actual, expected):
    for one, other in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(one, other, strict=True)


def assert_close(actual, expected):
    """To 1e-5 of the largest value, which is the bound of the f32 kernels."""
    for one, other in zip(actual, expected, strict=True):
        np.testing.assert_allclose(one, other, 0, 1e-5 * np.abs(other).max(), strict=True)


def assert_same_steps(actual, expected):
    """Integers that were rounded from floats. Only a value next to a tie may go the other way."""
    for one, other in zip(actual, expected, strict=True):
        assert (one.dtype, one.shape) == (other.dtype, other.shape)
        assert len(np.unique(other)) > 4
        difference = np.abs(one.astype(int) - other)
        assert difference.max() <= 1
        assert np.count_nonzero(difference) <= max(1, other.size // 1000)
