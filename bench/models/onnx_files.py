"""A whole model as ONNX files, which are kept from run to run."""

import functools
import logging
import warnings
import zlib
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import torch
import transformers

from bench.models.zoo import Workload
from bench.session import CACHE
from treadle._demo import showcase

STANDARD = "standard"
"""Standard operators, with static shapes."""
_ATTENTION = "attention"
"""ONNX Runtime's fused layer norm, GELU and Attention, which includes Q, K and V."""
_MULTI_HEAD = "multi-head"
"""The same but with its MultiHeadAttention, which alone has a tiled kernel."""


class _Positional(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        return showcase.answers(self.model, dict(zip(self.names, tensors, strict=True)))


def output_names(workload: Workload) -> list[str]:
    return [f"output{index}" for index in range(len(workload.expected))]


def forms(workload: Workload) -> list[str]:
    """Those that may be ONNX Runtime's fastest."""
    return [STANDARD, _ATTENTION, _MULTI_HEAD] if workload.has_attention else [STANDARD]


def in_form(workload: Workload, form: str) -> Path:
    if form != STANDARD:
        return derived(in_form(workload, STANDARD), form, functools.partial(_fuse, form))
    checksum = zlib.crc32(torch.__version__.encode())
    for parameter in workload.model.parameters():
        checksum = zlib.crc32(parameter.detach().numpy().data, checksum)
    CACHE.mkdir(parents=True, exist_ok=True)
    base = CACHE / f"{workload.name}-{checksum:08x}.onnx"
    return derived(base, form, lambda _, path: _export(workload, path))


def derived(source: Path, name: str, make: Callable[[Path, Path], None]) -> Path:
    """The file that `make(source, target)` writes."""
    path = source.with_stem(f"{source.stem}-{name}")
    if not path.exists():
        unfinished = path.with_stem(f"{path.stem}-unfinished")
        make(source, unfinished)
        unfinished.rename(path)
    return path


def _export(workload: Workload, path: Path) -> None:
    model, inputs = workload.copy()
    if isinstance(model, transformers.PreTrainedModel) and workload.has_attention:
        # Spelled out, attention is the pattern that the rivals' fusions look for.
        model.set_attn_implementation("eager")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _Positional(model, list(inputs)).eval(),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=output_names(workload),
            external_data=False,
            verbose=False,
        )


def _fuse(form: str, standard: Path, path: Path) -> None:
    """ONNX Script finds the attention in these graphs; ONNX Runtime's own optimizer does not."""
    from onnxscript import ir
    from onnxscript.rewriter.ort_fusions import _core as fusions

    model = ir.load(standard)
    last_step = fusions.fuse_attention if form == _ATTENTION else mock.Mock(return_value=0)
    with mock.patch.object(fusions, "fuse_attention", last_step):
        fusions.optimize_for_ort(model)
    ir.save(model, path)
