"""A whole model in the runtimes that take it as an ONNX file."""

import functools
import importlib
import sys
from pathlib import Path
from typing import Any

from bench import arrays, onnx_calls
from bench.models import onnx_files
from bench.models.zoo import Workload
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
    outputs = [arrays.blank(each.shape) for each in workload.expected]
    named = dict(zip(onnx_files.output_names(workload), outputs, strict=True))
    with refusing():
        loop = onnx_calls.model_loop(path, workload.arrays, named, threads)
        loop.run(1)
    return Contender(loop, lambda: outputs, detail)


def openvino(workload: Workload, threads: int) -> list[Contender]:
    with refusing():
        path = onnx_files.in_form(workload, onnx_files.STANDARD)
    return [openvino_file(workload, path, threads)]


def openvino_file(
    workload: Workload, path: Path, threads: int, detail: str = "", precision: str | None = "f32"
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
        for name, values in workload.arrays.items():
            request.get_tensor(name).data[...] = values
        call = functools.partial(request.infer, share_outputs=True)
        call()
    names = onnx_files.output_names(workload)
    loop = python_loop(call, pool="openvino")
    return Contender(loop, lambda: [request.get_tensor(name).data for name in names], detail)


def import_openvino() -> Any:
    """Without its converter, which reports to its makers as soon as it is imported.

    None in `sys.modules` makes an import fail, and OpenVINO then goes on without.
    """
    modules: dict[str, Any] = sys.modules
    modules["openvino.tools.ovc"] = modules["openvino_telemetry"] = None
    return importlib.import_module("openvino")
