"""What llvm-mca needs to know of each kernel table, and how it is asked."""

import re
import subprocess
from dataclasses import dataclass
from functools import cache

from bench.estimate.loops import count_multiplies

ROUNDS = 100


@dataclass(frozen=True)
class Multiply:
    """An instruction, with a place for the number of the register that holds its sums."""

    text: str
    multiply_adds: int
    free_registers: int = 30


@dataclass(frozen=True)
class Table:
    name: str
    architecture: str
    cpus: tuple[str, ...]
    lanes: int
    f32: Multiply
    bf16: Multiply | None = None
    bf16_rows: Multiply | None = None
    """If `bf16` packs its rows, convolution has a second kernel that reads them in place."""


YMM_FMA = Multiply("vfmadd231ps %ymm14, %ymm15, %ymm{}", 8, free_registers=14)
ZMM_FMA = Multiply("vfmadd231ps %zmm30, %zmm31, %zmm{}", 16)
DPBF16 = Multiply("vdpbf16ps %zmm30, %zmm31, %zmm{}", 32)
FMLA = Multiply("fmla v{}.4s, v30.4s, v31.4s", 4)
BFMMLA = Multiply("bfmmla v{}.4s, v30.8h, v31.8h", 16)

# LLVM's Zen 4 gives each broadcast from memory a turn on an FMA pipe, which would hold the f32 tile
# under 89% of peak. The real CPU runs it faster than that, so a second model takes them as loads.
MODELLED_ZEN4 = "znver4"
CORRECTED_ZEN4 = "znver4*"
BROADCAST = re.compile(r"^v(broadcastss|pbroadcastd)(?= [^%].*%zmm)", re.MULTILINE)

AVX512_CPUS = (MODELLED_ZEN4, CORRECTED_ZEN4, "sapphirerapids")
TABLES = (
    Table("avx2", "x86_64", ("znver3", "skylake"), 8, YMM_FMA),
    Table("avx512", "x86_64", (*AVX512_CPUS, "skylake-avx512"), 16, ZMM_FMA),
    Table("avx512_bf16", "x86_64", AVX512_CPUS, 16, ZMM_FMA, DPBF16),
    Table("neon", "aarch64", ("neoverse-v1", "neoverse-n1"), 4, FMLA),
    Table("neon_bf16", "aarch64", ("neoverse-v1",), 4, FMLA, BFMMLA, BFMMLA),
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
    return model.rate([multiply.text.format(i) for i in range(multiply.free_registers)] * 16)
