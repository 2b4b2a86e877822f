"""Who the rivals are, whether they are installed, and how to hold them to one ISA."""

import importlib.metadata
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from bench import preload

ONEDNN = "oneDNN"
PYTORCH = "PyTorch"
ONNX_RUNTIME = "ONNX Runtime"
INDUCTOR = "Inductor"
OPENVINO = "OpenVINO"
LLAMA_CPP = "llama.cpp"
TREADLE_F32 = "Treadle f32"
TREADLE_BACKEND = "Treadle by torch.compile"
TREADLE_U8 = "Treadle on u8"
FASTEST = "Fastest rival"

BY_OPTION = {
    "onednn": ONEDNN,
    "pytorch": PYTORCH,
    "inductor": INDUCTOR,
    "onnxruntime": ONNX_RUNTIME,
    "openvino": OPENVINO,
    "llama.cpp": LLAMA_CPP,
}

_PACKAGES = {
    PYTORCH: ["torch"],
    INDUCTOR: ["torch"],
    ONNX_RUNTIME: ["onnxruntime", "onnx"],
    OPENVINO: ["openvino", "onnx"],
    LLAMA_CPP: ["llama-cpp-python", "gguf"],
}
_CAP_VARIABLES = ("ONEDNN_MAX_CPU_ISA", "ATEN_CPU_CAPABILITY", "MKL_ENABLE_INSTRUCTIONS")

ISA_CAPS: Mapping[str, tuple[str, ...]] = {
    "portable": ("SSE41", "default", "SSE4_2"),
    "avx2": ("AVX2", "avx2", "AVX2"),
    "avx_vnni": ("AVX2_VNNI", "avx2", "AVX2_E1"),
    "avx512": ("AVX512_CORE", "avx512", "AVX512"),
    "avx512_vnni": ("AVX512_CORE_VNNI", "avx512", "AVX512_E1"),
    "avx512_bf16": ("AVX512_CORE_BF16", "avx512", "AVX512_E3"),
    "amx": ("AVX512_CORE_AMX", "avx512", "AVX512_E4"),
}


@dataclass(frozen=True)
class Rivals:
    """The rivals that were asked for."""

    versions: Mapping[str, str]
    """Of those that take part."""
    absent: Mapping[str, str]
    """The others, each with the reason."""

    def __contains__(self, rival: str) -> bool:
        """A rival that no option names, such as Treadle in another precision, is always in."""
        return rival in self.versions or rival in self.absent or rival not in BY_OPTION.values()

    def only(self, rival: str) -> "Rivals":
        versions, absent = (
            {rival: each[rival]} if rival in each else {} for each in (self.versions, self.absent)
        )
        return Rivals(versions, absent)


def cap_isa(isa: str) -> None:
    """Call it before any of the libraries is loaded."""
    os.environ["TREADLE_MAX_ISA"] = isa
    os.environ.update(zip(_CAP_VARIABLES, ISA_CAPS[isa], strict=True))


def find(wanted: Collection[str], cap: str | None) -> Rivals:
    versions, absent = {}, {}
    for rival in wanted:
        if (version := _version(rival)) is None:
            absent[rival] = "missing"
        elif cap and not _can_be_capped(rival, cap):
            absent[rival] = "cannot be capped"
        else:
            versions[rival] = version
    return Rivals(versions, absent)


def _can_be_capped(rival: str, cap: str) -> bool:
    # On AMD's CPUs, the MKL inside PyTorch keeps its FMA kernels whatever it is told.
    return rival == ONEDNN or (rival in (PYTORCH, INDUCTOR) and cap != "portable")


def _version(rival: str) -> str | None:
    if rival == ONEDNN:
        library = preload.onednn()
        return library.bench_onednn_version().decode() if library else None
    try:
        versions = [importlib.metadata.version(package) for package in _PACKAGES[rival]]
    except importlib.metadata.PackageNotFoundError:
        return None
    return versions[0]
