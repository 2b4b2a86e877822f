"""What llvm-mca needs to know of each kernel table, and how it is asked."""

import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from bench.estimate.loops import count_multiplies

ROUNDS = 100


@dataclass(frozen=True)
class Multiply:
    """One or more instructions, with a place for the number of the register that holds the sums."""

    text: str
    multiply_adds: int
    free_registers: int = 30


@dataclass(frozen=True)
class Table:
    name: str
    architecture: str
    cpus: tuple[str, ...]
    lanes: int
    kernels: Mapping[str, Multiply]
    """Those that it does not borrow, by the names of `loops.kernel_of`."""


YMM_FMA = Multiply("vfmadd231ps %ymm14, %ymm15, %ymm{}", 8, free_registers=14)
ZMM_FMA = Multiply("vfmadd231ps %zmm30, %zmm31, %zmm{}", 16)
DPBF16 = Multiply("vdpbf16ps %zmm30, %zmm31, %zmm{}", 32)
FMLA = Multiply("fmla v{}.4s, v30.4s, v31.4s", 4)
BFMMLA = Multiply("bfmmla v{}.4s, v30.8h, v31.8h", 16)
YMM_DPBUSD = Multiply("{{vex}} vpdpbusd %ymm14, %ymm15, %ymm{}", 32, free_registers=14)
ZMM_DPBUSD = Multiply("vpdpbusd %zmm30, %zmm31, %zmm{}", 64)
SMULL = Multiply("smull v30.8h, v31.8b, v31.8b\nsadalp v{}.4s, v30.8h", 8)
SDOT = Multiply("sdot v{}.4s, v30.16b, v31.16b", 16)
SMMLA = Multiply("smmla v{}.4s, v30.16b, v31.16b", 32)

# LLVM's Zen 4 gives each broadcast from memory a turn on an FMA pipe, which would hold the f32 tile
# under 89% of peak. The real CPU runs it faster than that, so a second model takes them as loads.
MODELLED_ZEN4 = "znver4"
CORRECTED_ZEN4 = "znver4*"
BROADCAST = re.compile(r"^v(broadcastss|pbroadcastd)(?= [^%].*%zmm)", re.MULTILINE)

AVX512_CPUS = (MODELLED_ZEN4, CORRECTED_ZEN4, "sapphirerapids")
NEOVERSE = ("neoverse-v1", "neoverse-n1")


def _in_f32(multiply: Multiply) -> dict[str, Multiply]:
    return dict.fromkeys(("f32", "widen-bf16", "widen-f16"), multiply)


def _without_vnni(kind: str, lanes: int) -> dict[str, Multiply]:
    spare, factor = f"%{kind}14", f"%{kind}15"
    widen = f"vpmaddwd {factor}, {{0}}, {spare}\nvpaddd {spare}, %{kind}{{{{0}}}}, %{kind}{{{{0}}}}"
    bytes_first = f"vpmaddubsw {factor}, {factor}, {spare}\n{widen.format(spare)}"
    return {
        "int8-halved": Multiply(bytes_first, 4 * lanes, free_registers=14),
        "int8-widened": Multiply(widen.format(factor), 2 * lanes, free_registers=14),
    }


TABLES = (
    Table("avx2", "x86_64", ("znver3", "skylake"), 8, _in_f32(YMM_FMA) | _without_vnni("ymm", 8)),
    Table("avx_vnni", "x86_64", ("alderlake",), 8, {"int8": YMM_DPBUSD}),
    Table("avx512", "x86_64", (*AVX512_CPUS, "skylake-avx512"), 16, _in_f32(ZMM_FMA)),
    Table("avx512", "x86_64", ("skylake-avx512",), 16, _without_vnni("zmm", 16)),
    Table("avx512_vnni", "x86_64", (*AVX512_CPUS, "icelake-server"), 16, {"int8": ZMM_DPBUSD}),
    Table("avx512_bf16", "x86_64", AVX512_CPUS, 16, {"bf16": DPBF16}),
    Table("neon", "aarch64", NEOVERSE, 4, _in_f32(FMLA)),
    Table("neon", "aarch64", ("cortex-a72",), 4, {"int8-pairs": SMULL}),
    Table("neon_dot", "aarch64", NEOVERSE, 4, {"int8": SDOT, "int4": SDOT}),
    Table("neon_i8mm", "aarch64", ("neoverse-v1",), 4, {"int8-rows": SMMLA}),
    Table("neon_bf16", "aarch64", ("neoverse-v1",), 4, {"bf16": BFMMLA, "bf16-rows": BFMMLA}),
)


@dataclass(frozen=True)
class Model:
    architecture: str
    cpu: str
    multiply: Multiply

    def rate(self, loop: list[str]) -> float:
        """Multiply-adds a cycle."""
        cpu, text = self.cpu, "\n".join(loop)
        if cpu == CORRECTED_ZEN4:
            cpu, text = MODELLED_ZEN4, BROADCAST.sub("vmovups", text)
        command = [
            "llvm-mca-19",
            f"-mtriple={self.architecture}",
            f"-mcpu={cpu}",
            f"-iterations={ROUNDS}",
            "-instruction-info=false",
            "-resource-pressure=false",
        ]
        summary = subprocess.check_output(command, input=text, text=True)
        (cycles,) = re.findall(r"Total Cycles: +(\d+)", summary)
        return count_multiplies(loop) * self.multiply.multiply_adds * ROUNDS / int(cycles)


@cache
def peak(model: Model) -> float:
    """The rate of the bare instruction, on as many independent sums as there are registers."""
    multiply = model.multiply
    text = "\n".join(multiply.text.format(i) for i in range(multiply.free_registers))
    return model.rate(text.splitlines() * 16)
