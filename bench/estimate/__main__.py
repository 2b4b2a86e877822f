"""Prints each tile's estimate, and fails if a full-height loop of `CHECKED` is slow or spills."""

import argparse
import sys
from pathlib import Path

from bench.estimate.loops import widest_loops
from bench.estimate.models import MODELLED_ZEN4, TABLES, Model, Table, peak

LEAST_SHARE = 0.9
CHECKED = ("f32", "bf16", "int8")
ROW = "{:<12} {:<12} {:<15} {:>6} {:>9} {:>6} {:>6} {:>7}"
LEGEND = """\
Estimates by llvm-mca, in multiply-adds a cycle, with all data in L1. Each round of a loop includes
one prefetch slot that fetches one line. A tile is rows x columns.
znver4* takes broadcasts from memory as plain loads, and is checked in place of znver4.
"""


def report(table: Table, build: Path) -> list[str]:
    """Prints the table's rows, and returns what falls short."""
    name = table.name
    units = (build / f"src/CMakeFiles/treadle_isa_{name}.dir/kernels/units").glob("*.o")
    loops = [loop for unit in units for loop in widest_loops(unit)]
    failures = []
    for kernel, multiply in table.kernels.items():
        tiles = [loop for loop in loops if loop.kernel == kernel]
        if not tiles:
            failures.append(f"{name} has no {kernel} loop")
        for cpu in table.cpus:
            model = Model(table.architecture, cpu, multiply)
            for loop in tiles:
                rate = model.rate(loop.instructions)
                share = rate / peak(model)
                tile = f"{loop.rows}x{loop.vectors * table.lanes}"
                figures = f"{rate:.1f}", f"{peak(model):.1f}", f"{share:.0%}", loop.spills
                print(ROW.format(name, kernel, cpu, tile, *figures))
                must_be_fast = loop is tiles[0] and kernel in CHECKED and cpu != MODELLED_ZEN4
                if must_be_fast and (loop.spills > 0 or share < LEAST_SHARE):
                    failures.append(
                        f"{name} {kernel} {tile} on {cpu}: {share:.1%} of peak with {loop.spills} "
                        f"spills, expected {LEAST_SHARE:.0%} with none"
                    )
    return failures


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.estimate", description=__doc__)
    parser.add_argument("x86_64", type=Path, help="a release build for x86-64")
    parser.add_argument("aarch64", type=Path, help="a release build for AArch64")
    builds = vars(parser.parse_args())

    print(LEGEND)
    print(ROW.format("table", "kernel", "model", "tile", "estimate", "peak", "share", "spills"))
    failures = [line for table in TABLES for line in report(table, builds[table.architecture])]
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
