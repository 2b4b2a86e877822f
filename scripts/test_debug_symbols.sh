#!/usr/bin/env bash
# Usage: test_debug_symbols.sh PRESET. Checks the symbols of that preset's kernels in a Debug build,
# where nothing is inlined and so every inline function that they call shows.
source "$(dirname "$0")/common.sh"

build=build/$1-debug
need_preset "$1"
cmake --preset "$1" --no-warn-unused-cli -B "$build" -DCMAKE_BUILD_TYPE=Debug \
  -DCMAKE_CXX_FLAGS_DEBUG=-O0 >/dev/null
cmake --build "$build" --target treadle_kernel_objects
ctest --test-dir "$build" --tests-regex '^symbols\.' --no-tests=error --output-on-failure
