"""A whole model in each rival's own forms of int8."""

import functools
import inspect
import logging
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn

from bench.models import in_pytorch, in_runtimes, onnx_files
from bench.models.zoo import Workload
from treadle._bench import contenders
from treadle._bench.contenders import Array, Contender
from treadle._bench.errors import CannotRunError, refusing

_PRODUCTS = ["MatMul", "Gemm", "Attention", "LSTM"]
_Recipe = Callable[[Path, Path], None]  # Quantises the first file into the second.


def onnx_runtime_dynamic(workload: Workload, threads: int) -> list[Contender]:
    def quantize(source: Path, target: Path) -> None:
        from onnxruntime import quantization

        # Its dynamic convolution is slower than its f32 one.
        quantization.quantize_dynamic(
            source, target, _PRODUCTS, extra_options={"DefaultTensorType": 1}
        )

    return _in_onnx_runtime(workload, threads, {"dynamic": quantize})


def onnx_runtime_static(workload: Workload, threads: int) -> list[Contender]:
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def __init__(self) -> None:
            self._feeds = iter(_calibration(workload))

        def get_next(self) -> dict[str, Array] | None:
            return next(self._feeds, None)

    def quantize(operators: list[str] | None, source: Path, target: Path) -> None:
        quantization.quantize_static(
            source,
            target,
            Reader(),
            op_types_to_quantize=operators,
            per_channel=workload.takes_images,
            activation_type=quantization.QuantType.QUInt8,
        )

    recipes: dict[str, _Recipe] = {"static": functools.partial(quantize, None)}
    if workload.has_attention:
        recipes["static-products"] = functools.partial(quantize, [*_PRODUCTS, "Conv"])
    return _in_onnx_runtime(workload, threads, recipes)


def _in_onnx_runtime(
    workload: Workload, threads: int, recipes: dict[str, _Recipe]
) -> list[Contender]:
    logging.getLogger().setLevel(logging.ERROR)  # Its quantiser logs through the root.

    def way(form: str, recipe: str) -> Contender:
        with refusing():
            path = onnx_files.derived(onnx_files.in_form(workload, form), recipe, recipes[recipe])
        return in_runtimes.onnx_file(workload, path, threads, f"{form}, {recipe}")

    forms = onnx_files.forms(workload)
    return contenders.possible(functools.partial(way, f, each) for f in forms for each in recipes)


def openvino(workload: Workload, threads: int) -> list[Contender]:
    runtime = in_runtimes.import_openvino()

    def way(is_transformer: bool) -> Contender:
        import nncf

        nncf.set_log_level(logging.ERROR)
        with refusing():
            source = onnx_files.in_form(workload, onnx_files.STANDARD)
            path = source.with_name(f"{source.stem}-nncf-{int(is_transformer)}.xml")
            if not path.exists():
                feeds = _calibration(workload)
                model = nncf.quantize(
                    runtime.Core().read_model(source),
                    nncf.Dataset(feeds),
                    subset_size=len(feeds),
                    model_type=nncf.ModelType.TRANSFORMER if is_transformer else None,
                )
                runtime.save_model(model, path, compress_to_fp16=False)
        detail = "as a transformer" if is_transformer else "every operator"
        return in_runtimes.openvino_file(workload, path, threads, detail, precision=None)

    kinds = (False, True) if workload.has_attention else (False,)
    return contenders.possible(functools.partial(way, kind) for kind in kinds)


def pytorch(workload: Workload, threads: int) -> list[Contender]:
    """Dynamic for products and recurrent layers, and static for convolutions."""
    from torch.ao import quantization

    torch.set_num_threads(threads)
    is_static = workload.takes_images and not workload.has_attention
    model, inputs = workload.copy(channels_last=is_static)
    with refusing(), warnings.catch_warnings(action="ignore"), torch.no_grad():
        if is_static:
            _quantize_statically(model, workload)
        else:
            quantization.quantize_dynamic(model, inplace=True)
    return [in_pytorch.contender(model, inputs, "static" if is_static else "dynamic")]


def _quantize_statically(model: nn.Module, workload: Workload) -> None:
    """FX cannot trace the whole of a model of transformers, so it gets the largest parts."""
    from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

    def observed(parent: nn.Module) -> Iterator[tuple[nn.Module, str]]:
        for name, child in list(parent.named_children()):
            if not any(isinstance(each, nn.Conv2d) for each in child.modules()):
                continue
            is_list = isinstance(child, nn.ModuleList)
            if not is_list and len(inspect.signature(child.forward).parameters) > 1:
                yield from observed(child)
                continue
            if isinstance(child, nn.Conv2d):
                raise CannotRunError(f"FX cannot trace {type(parent).__name__}")
            # A list of stages runs as their sequence, which then stays in int8 from end to end.
            whole = nn.Sequential(*child) if is_list else nn.Sequential(child)  # type: ignore[misc]
            try:
                prepared = quantize_fx.prepare_fx(whole, get_default_qconfig_mapping("x86"), ())
            except (torch.fx.proxy.TraceError, TypeError):
                yield from observed(child)
                continue
            holder: Any = nn.ModuleList([prepared]) if is_list else prepared
            setattr(parent, name, holder)
            yield (holder, "0") if is_list else (parent, name)

    places = list(observed(model))
    for inputs in workload.calibration:
        model(**inputs)
    for parent, name in places:
        setattr(parent, name, quantize_fx.convert_fx(getattr(parent, name)))


def _calibration(workload: Workload) -> list[dict[str, Array]]:
    return [{name: each.numpy() for name, each in feed.items()} for feed in workload.calibration]
