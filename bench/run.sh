#!/usr/bin/env bash
# Installs the rivals, builds the native loops, and passes its arguments to the harness.
source "$(dirname "$0")/../scripts/common.sh"
rivals=$PWD/build/rivals

bench/install.sh
if [[ ! -e $rivals/lib/libdnnl.so ]] && command -v micromamba >/dev/null; then
  micromamba create --yes --quiet --prefix "$rivals" --override-channels --channel conda-forge \
    'onednn>=3.13=omp*' >&2 || echo "oneDNN could not be installed, and will be missing." >&2
fi
[[ -e $rivals/lib/libdnnl.so ]] || echo "To measure oneDNN, put micromamba on the PATH." >&2

need_preset release
cmake -S . -B build/bench -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release -DTREADLE_WERROR=ON \
  -DTREADLE_BUILD_BENCH=ON -Ddnnl_DIR="$rivals/lib/cmake/dnnl" >/dev/null
cmake --build build/bench --parallel "$(nproc)" --target bench_native >&2
exec .venv/bin/python -m bench "$@"
