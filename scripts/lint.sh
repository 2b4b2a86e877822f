#!/usr/bin/env bash
source "$(dirname "$0")/common.sh"

cpp_files | xargs .venv/bin/clang-format --dry-run --Werror
scripts/check_floors.sh
.venv/bin/ruff format --check
.venv/bin/ruff check
.venv/bin/mypy

# Usage: tidy PRESET PATTERN [CMAKE_OPTION...]. Checks the preset's sources whose paths match.
tidy() {
  local build=build/lint-$1
  need_preset "$1"
  cmake --preset "$1" -B "$build" --no-warn-unused-cli -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
    -DTREADLE_WERROR=OFF "${@:3}" >/dev/null
  grep -oP "\"file\": \"\\Q$PWD\\E/\\K($2)[^\"]*" "$build/compile_commands.json" | sort -u |
    xargs --max-procs "$(nproc)" --max-args 1 .venv/bin/clang-tidy -p "$build" --quiet \
      --extra-arg=-Wno-ignored-optimization-argument \
      --extra-arg=-idirafter/usr/lib/llvm-19/lib/clang/19/include
}

need_packages libomp-19-dev # For omp.h, which clang-tidy's wheel lacks.
tidy test 'bench|python|src|tests' -DTREADLE_BUILD_BENCH=ON -DTREADLE_BUILD_PYTHON=ON \
  -DPython_EXECUTABLE="$PWD/.venv/bin/python" \
  -Ddnnl_DIR="$PWD/build/rivals/lib/cmake/dnnl"
# These belong to projects of their own.
.venv/bin/clang-tidy --quiet examples/*.cpp -- -std=c++20 -I"$PWD/include"
.venv/bin/clang-tidy --quiet examples/*.c tests/install/*.c -- -std=c99 -I"$PWD/include"
if [[ $host == x86_64 ]]; then
  tidy aarch64 'src/kernels/isa/neon|src/runtime/cpu'
else
  tidy x86_64 'src/kernels/isa/avx|src/runtime/cpu'
fi
