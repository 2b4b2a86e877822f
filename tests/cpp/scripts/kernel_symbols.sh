#!/usr/bin/env bash
# Usage: kernel_symbols.sh NM ISA OBJECT... Each object must define one function, which enters its
# kernels, and nothing else: the linker could hand a weak copy of a function, compiled for this ISA,
# to callers on any CPU.
source "$(dirname "$0")/expect.sh"

expect "The number of objects" $(($# - 2)) '[1-9][0-9]*'
for object in "${@:3}"; do
  symbols=$("$1" --demangle --defined-only --extern-only --format=just-symbols "$object")
  expect "The symbols of $object" "$symbols" \
    "treadle::kernels::$2::add_$(basename "$object" .cpp.o)\(treadle::KernelTable&\)"
done
