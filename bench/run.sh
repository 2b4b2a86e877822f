#!/usr/bin/env bash
# Installs oneDNN if it can, builds the native loops, and passes its arguments to the harness.
set -euo pipefail
cd "$(dirname "$0")/.."
rivals=$PWD/build/rivals

if [[ ! -e $rivals/lib/libdnnl.so ]] && command -v micromamba >/dev/null; then
  micromamba create --yes --quiet --prefix "$rivals" --override-channels --channel conda-forge \
    'onednn>=3.13=omp*' >&2 || echo "oneDNN could not be installed, and will be missing." >&2
fi

cmake -S . -B build/bench --log-level=WARNING -DCMAKE_BUILD_TYPE=Release -DTREADLE_BUILD_BENCH=ON \
  -Ddnnl_DIR="$rivals/lib/cmake/dnnl" >/dev/null
cmake --build build/bench --parallel "$(nproc)" --target bench_native >&2
exec .venv/bin/python -m bench "$@"
