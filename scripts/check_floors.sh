#!/usr/bin/env bash
# Fails if a file includes one from a floor above its own. The floors are in docs/architecture.md.
source "$(dirname "$0")/common.sh"

# From the ground up. The public headers stand on nothing.
floors=(include/treadle src/base src/platform src/kernels src/runtime src/ops src/graph src/onnx
  src/model src/capi)

for folder in src/*/; do
  if [[ " ${floors[*]} " != *" ${folder%/} "* ]]; then
    echo "$folder has no floor" >&2
    exit 1
  fi
done

for ((level = 0; level < ${#floors[@]}; ++level)); do
  above=..
  for floor in "${floors[@]:level+1}"; do above+=$'\n'${floor#src/}; done
  patterns=$(sed 's|.*|#include "&/\n#include <&/|' <<<"$above")
  if grep --recursive --line-number --fixed-strings "$patterns" "${floors[level]}" >&2; then
    echo "These includes point up from ${floors[level]}" >&2
    exit 1
  fi
done
