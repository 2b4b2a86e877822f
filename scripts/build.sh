#!/usr/bin/env bash
# Usage: build.sh PRESET [TARGET...]. Builds into build/PRESET.
source "$(dirname "$0")/common.sh"

need_preset "$1"
options=()
if [[ $1 == asan && $host == x86_64 ]] && ! cpu_has avx512_bf16; then
  # One run of the best table covers both of these, and it cannot run here.
  options=("-DTREADLE_OMITTED_ISAS=avx_vnni;avx512;avx512_vnni;avx512_bf16;amx")
fi
cmake --preset "$1" --no-warn-unused-cli "${options[@]}" >/dev/null
cmake --build --preset "$1" ${2:+--target "${@:2}"}
