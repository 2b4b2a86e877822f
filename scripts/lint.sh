#!/usr/bin/env bash
# Usage: lint.sh [--each-file]. clang-tidy takes related files as one, as the build does. With
# --each-file it takes them one by one, which also shows that each includes what it needs.
source "$(dirname "$0")/common.sh"

unity=ON
[[ ${1-} != --each-file ]] || unity=OFF

cpp_files | xargs .venv/bin/clang-format --dry-run --Werror
scripts/check_floors.sh
PYTHONPATH=python .venv/bin/lint-imports --no-cache --no-logo
.venv/bin/ruff format --check
.venv/bin/ruff check

# Usage: tidy_commands PRESET PATTERN [CMAKE_OPTION...]. For the preset's sources whose paths match.
tidy_commands() {
  local build=build/lint-$1
  need_preset "$1" >&2
  cmake --preset "$1" -B "$build" --no-warn-unused-cli -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
    -DTREADLE_WERROR=OFF -DTREADLE_UNITY=$unity "${@:3}" >/dev/null
  grep -oP "\"file\": \"\\Q$PWD\\E/\\K($2)[^\"]*" "$build/compile_commands.json" | sort -u |
    sed "s|^|$tidy -p $build $gcc_only $openmp_header |"
}

need_packages libomp-19-dev # For omp.h, which clang-tidy's wheel lacks.
openmp_header=--extra-arg=-idirafter/usr/lib/llvm-19/lib/clang/19/include
# clang-tidy reads g++'s commands.
gcc_only='--extra-arg=-Wno-ignored-optimization-argument --extra-arg=-Qunused-arguments'
for flag in split-loops split-paths thread-jumps ipa-cp-clone ipa-icf; do
  gcc_only+=" --removed-arg=-fno-$flag"
done
tidy='.venv/bin/clang-tidy --quiet'
if [[ $host == x86_64 ]]; then other=aarch64; else other=x86_64; fi

mkdir -p build
{
  echo .venv/bin/mypy
  tidy_commands test 'bench|python|src|tests|build/.*/unity_' -DTREADLE_BUILD_BENCH=ON \
    -DTREADLE_BUILD_PYTHON=ON -DPython_EXECUTABLE="$PWD/.venv/bin/python" \
    -Ddnnl_DIR="$PWD/build/rivals/lib/cmake/dnnl"
  tidy_commands $other 'src/kernels/units|src/platform/cpu_features' -DTREADLE_UNITY=OFF \
    -DTREADLE_OMITTED_ISAS=portable
  # These belong to projects of their own.
  echo "$tidy" examples/*.cpp -- -std=c++20 '-I"$PWD/include"'
  echo "$tidy" examples/*.c tests/install/*.c -- -std=c99 '-I"$PWD/include"'
} >build/lint-commands
run_in_parallel <build/lint-commands
