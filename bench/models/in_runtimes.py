"""A whole model in the runtimes that take it as an ONNX file."""

import functools
import importlib
import sys
from pathlib import Path
from typing import Any

from bench import arrays, onnx_calls
from bench.models import onnx_files
from bench.models.zoo import Workload
from bench.onnx_calls import Tensors
from treadle._bench import contenders
from treadle._bench.contenders import Contender
from treadle._bench.errors import refusing
from treadle._bench.timing import python_loop


def onnx_runtime(workload: Workload, threads: int) -> list[Contender]:
    def way(form: str) -> Contender:
        with refusing():
            path = onnx_files.in_form(workload, form)
        return onnx_file(workload, path, threads, form)

    return contenders.possible(functools.partial(way, form) for form in onnx_files.forms(workload))


def onnx_file(workload: Workload, path: Path, threads: int, detail: str) -> Contender:
    return in_onnx_runtime(path, workload.arrays, _expected(workload), threads, detail)


def _expected(workload: Workload) -> Tensors:
    return dict(zip(onnx_files.output_names(workload), workload.expected, strict=True))


def in_onnx_runtime(
    path: Path, inputs: Tensors, expected: Tensors, threads: int, detail: str = ""
) -> Contender:
    outputs = {name: arrays.blank(each.shape) for name, each in expected.items()}
    with refusing():
        loop = onnx_calls.model_loop(path, inputs, outputs, threads)
        loop.run(1)
    return Contender(loop, lambda: list(outputs.values()), detail)


def openvino(workload: Workload, threads: int) -> list[Contender]:
    with refusing():
        path = onnx_files.in_form(workload, onnx_files.STANDARD)
    return [openvino_file(workload, path, threads)]


def openvino_file(
    workload: Workload, path: Path, threads: int, detail: str = "", precision: str | None = "f32"
) -> Contender:
    return in_openvino(path, workload.arrays, _expected(workload), threads, detail, precision)


def in_openvino(
    path: Path,
    inputs: Tensors,
    expected: Tensors,
    threads: int,
    detail: str = "",
    precision: str | None = "f32",
) -> Contender:
    """With no `precision`, it chooses that of what is not quantised."""
    settings = {
        **({"INFERENCE_PRECISION_HINT": precision} if precision else {}),
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,  # Or it takes fewer threads than the others have.
    }
    with refusing():
        compiled = import_openvino().Core().compile_model(path, "CPU", settings)
        request = compiled.create_infer_request()
        request.infer(dict(inputs))  # It keeps a copy of them.
        call = functools.partial(request.infer, share_outputs=True)
    loop = python_loop(call, pool="openvino")
    return Contender(loop, lambda: [request.get_tensor(name).data for name in expected], detail)


def import_openvino() -> Any:
    """Without its converter, which reports to its makers as soon as it is imported.

    None in `sys.modules` makes an import fail, and OpenVINO then goes on without.
    """
    modules: dict[str, Any] = sys.modules
    modules["openvino.tools.ovc"] = modules["openvino_telemetry"] = None
    return importlib.import_module("openvino")
