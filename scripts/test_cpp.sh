#!/usr/bin/env bash
# Usage: test_cpp.sh PRESET. Builds the C++ tests and runs them.
source "$(dirname "$0")/common.sh"

scripts/build.sh "$1"
ctest --preset "$1" --parallel "$(nproc)"
