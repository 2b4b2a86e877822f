"""Finds the inner loop of each register tile in a compiled unit."""

import heapq
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

FUNCTION = re.compile(r"^[0-9a-f]+ <(.*)>:$", re.MULTILINE)
TILE = re.compile(r"Contractor<(.*)>::run_tiles<(\d+), (\d+)>")
BRANCH = re.compile(r"(j\w+|b|b\.\w+|[ct]bn?z) (?:.*, )?0x([0-9a-f]+)")
MULTIPLY = re.compile(
    r"vfmadd|vdpbf16ps|fmla|bfmmla|(\{vex\} )?vpdpbusd|vpmaddwd|smull v|sdot|smmla"
)
FETCH_INTO_L2 = re.compile(r"prefetcht1|prfm pldl2keep")
VECTOR_REGISTER = re.compile(r"%[xyz]mm|^\w+ [qdsv]\d")
STACK = re.compile(r"\(%rsp|\[sp")
FRAME = re.compile(r"\(%rbp|\[x29")
_BY_TYPE_OF_B = ("f32", "widen-bf16", "widen-f16")
_BY_METHOD = {
    "MatrixMethod<false>": "bf16-rows",
    "bf16::": "bf16",
    "SubScaledMethod": "int4",
    "ExactBlockMethod": "f32-blocks",
    "RoundedBlockMethod": "int8-blocks",
    "NarrowMethod": "f32-narrow",
    "QuadMethod": "int8",
    "MatrixMethod": "int8-rows",
    "HalvingMethod": "int8-halved",
    "WideningMethod": "int8-widened",
    "PairMethod": "int8-pairs",
}
SETS_FRAME = ("movq %rsp, %rbp", "mov x29, sp")


@dataclass(frozen=True)
class Loop:
    """One round of a tile's loop over the depth."""

    kernel: str
    rows: int
    vectors: int
    instructions: list[str]
    spills: int
    """Instructions that move a vector to or from the stack."""


def count_multiplies(instructions: list[str]) -> int:
    return sum(bool(MULTIPLY.match(instruction)) for instruction in instructions)


class Function:
    """Disassembled instructions, and where control can go from each."""

    def __init__(self, listing: str) -> None:
        lines = re.findall(r"^ *([0-9a-f]+):\s+(.*?)\s*(?:(?:<|# |//).*)?$", listing, re.MULTILINE)
        self.code = [" ".join(text.split()) for _, text in lines]
        self._index_at = {int(address, 16): i for i, (address, _) in enumerate(lines)}

    def inner_loop(self) -> list[str]:
        """The shortest round through the unrolled multiplies in which the prefetcher fetches."""
        start = max(range(len(self.code)), key=self._multiplies_before_branch)
        queue = [(0, start, False, [start])]
        seen = set()
        while queue:
            length, here, fetched, path = heapq.heappop(queue)
            if here == start and fetched:
                return [self.code[i] for i in path[:-1]]
            if (here, fetched) not in seen:
                seen.add((here, fetched))
                fetched = fetched or bool(FETCH_INTO_L2.match(self.code[here]))
                for after in self._successors(here):
                    heapq.heappush(queue, (length + 1, after, fetched, [*path, after]))
        raise ValueError("A tile has no loop that both multiplies and fetches ahead")

    def count_spills(self, instructions: list[str]) -> int:
        has_frame = any(instruction in SETS_FRAME for instruction in self.code)
        return sum(
            bool(STACK.search(instruction) or (has_frame and FRAME.search(instruction)))
            for instruction in instructions
            if VECTOR_REGISTER.search(instruction)
        )

    def _multiplies_before_branch(self, start: int) -> int:
        if not MULTIPLY.match(self.code[start]):
            return 0
        end = start
        while end < len(self.code) and not BRANCH.match(self.code[end]):
            end += 1
        return count_multiplies(self.code[start:end])

    def _successors(self, index: int) -> Iterator[int]:
        branch = BRANCH.match(self.code[index])
        if branch and int(branch[2], 16) in self._index_at:
            yield self._index_at[int(branch[2], 16)]
        if self.code[index].split()[0] not in ("jmp", "b", "ret", "retq"):
            yield from range(index + 1, len(self.code))[:1]


def kernel_of(method: str) -> str:
    if "FmaMethod" not in method:
        return next(kernel for part, kernel in _BY_METHOD.items() if part in method)
    return _BY_TYPE_OF_B[int(method.partition("DataType)")[2][0])]


def widest_loops(unit: Path) -> list[Loop]:
    """The loop of each kernel's widest tile of each height, the tallest first."""
    listing = subprocess.check_output(
        ["llvm-objdump-19", "--disassemble", "--demangle", "--no-show-raw-insn", unit], text=True
    )
    _, *parts = FUNCTION.split(listing)
    tiles = [
        (kernel_of(tile[1]), int(tile[2]), int(tile[3]), body)
        for name, body in zip(parts[::2], parts[1::2], strict=True)
        if (tile := TILE.search(name)) and ".cold" not in name
    ]
    widest = {(kernel, rows): (vectors, body) for kernel, rows, vectors, body in sorted(tiles)}
    loops = []
    for (kernel, rows), (vectors, body) in reversed(widest.items()):
        function = Function(body)
        code = function.inner_loop()
        loops.append(Loop(kernel, rows, vectors, code, function.count_spills(code)))
    return loops
