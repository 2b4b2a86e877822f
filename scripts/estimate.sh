#!/usr/bin/env bash
# Estimates the speed of the kernels' inner loops with llvm-mca, for both architectures.
source "$(dirname "$0")/common.sh"
need_packages llvm-19 python3

builds=()
for architecture in x86_64 aarch64; do
  if [[ $architecture == "$host" ]]; then preset=test; else preset=$architecture; fi
  need_preset $preset
  cmake --preset $preset --no-warn-unused-cli >/dev/null
  cmake --build --preset $preset --target treadle
  builds+=("build/$preset")
done
python3 -m bench.estimate "${builds[@]}"
