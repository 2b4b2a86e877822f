#!/usr/bin/env bash
# Usage: environment.sh "ISA..." [EMULATOR...] PROBE. Tests TREADLE_MAX_ISA and TREADLE_VERBOSE.
# The ISAs are this architecture's, from the least to the best.
source "$(dirname "$0")/expect.sh"
read -ra isas <<<"$1"
shift
unset TREADLE_MAX_ISA TREADLE_VERBOSE

best=$("$@" 2>&1)
expect "All the output of a quiet run" "$best" '[a-z0-9_]+ [0-9.]+'
expect "With TREADLE_VERBOSE=0" "$(TREADLE_VERBOSE=0 "$@" 2>&1)" "$best"

for cap in portable avx2 avx512 avx512_vnni avx512_bf16 neon neon_dot neon_i8mm neon_bf16; do
  for expected in "${isas[@]}"; do
    [[ $expected != "$cap" && $expected != "${best% *}" ]] || break
  done
  expect "The choice under a cap of $cap" "$(TREADLE_MAX_ISA=$cap "$@")" "$expected .*"
done
# A CPU may have a later table and lack this one.
[[ ${best% *} == avx* ]] && expected='(avx2|avx_vnni)' || expected=${best% *}
expect "The choice under a cap of avx_vnni" "$(TREADLE_MAX_ISA=avx_vnni "$@")" "$expected .*"
expect "The choice under a cap that is set after loading" "$("$@" portable)" 'portable 1.0'
expect "The error for an unknown cap" "$(TREADLE_MAX_ISA=avx3 "$@" 2>&1)" \
  'TREADLE_MAX_ISA is "avx3", expected .*'

newline=$'\n'
rest="[^$newline]*"
line="treadle: $rest isa=${best% *} ${rest}kernel=$rest"
expect "Standard output when verbose" "$(TREADLE_VERBOSE=1 "$@" 2>/dev/null)" "$best"
expect "The trace of packing and of a forward pass" "$(TREADLE_VERBOSE=1 "$@" 2>&1 >/dev/null)" \
  "$line$newline$line"
