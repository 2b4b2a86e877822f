#!/usr/bin/env bash
# Usage: kernel_symbols.sh NM ISA OBJECT. The object must define its table and nothing else: the
# linker could hand a weak copy of a function, compiled for this ISA, to callers on any CPU.
source "$(dirname "$0")/expect.sh"

symbols=$("$1" --demangle --defined-only --extern-only --format=just-symbols "$3")
expect "The symbols of $3" "$symbols" "treadle::$2_kernels"
