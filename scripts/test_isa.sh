#!/usr/bin/env bash
# Usage: test_isa.sh [--all]. Runs the C++ suite on every kernel table of both architectures, on
# small shapes: natively where this CPU can, and otherwise emulated. Any table that does not run is
# a failure. --all adds more emulated CPUs, the symbols of Debug builds, and SIMDe where the CPU
# has the real thing.
source "$(dirname "$0")/common.sh"
source tests/cpp/scripts/expect.sh
unset TREADLE_MAX_ISA TREADLE_VERBOSE
need_packages qemu-user
[[ ${1-} == --all ]] && all=true || all=false
# For the tables that add nothing but an int8 kernel.
only_int8='GTEST_FILTER=*Integers.*:*Quantize.*:Contraction.*'
report=()
runs=()

# Before the slow part: hiding /sys and /proc takes a mount namespace, which containers may deny.
unshare --map-root-user --mount true

preset_for() {
  if [[ $1 == "$host" ]]; then echo test; else echo "$1"; fi
}

# Usage: on_cpu ARCHITECTURE CPU. Sets `emulator`, and `programs` to the folder of the test programs.
on_cpu() {
  programs=build/$(preset_for "$1")/tests/cpp
  emulator=()
  [[ $2 == native ]] || emulator=("qemu-$1" -cpu "$2")
  [[ $1 == "$host" ]] || emulator+=(-L "/usr/$1-linux-gnu")
}

# Usage: add_run TABLE HOW [VARIABLE=VALUE...]. It fails unless the library chooses that table.
add_run() {
  local command=(env TREADLE_TEST_ISA="$1" "${@:3}" "${emulator[@]}" "$programs/treadle_tests")
  runs+=("${command[*]@Q} --gtest_brief=1 || { echo '$1 failed $2'; exit 1; }")
  report+=("$(printf '%-12s %s' "$1" "$2")")
}

add_native() {
  on_cpu "$host" native
  add_run "$1" "natively on $host" TREADLE_MAX_ISA="$1" TREADLE_TEST_SMALL=1 "${@:2}"
}

# Usage: add_emulated TABLE ARCHITECTURE CPU [VARIABLE=VALUE...]
# qemu-user 7 cannot start a thread in a forked child.
add_emulated() {
  on_cpu "$2" "$3"
  add_run "$1" "under qemu-$2 as $3" TREADLE_TEST_SMALL=1 GTEST_FILTER='-Fork.*' "${@:4}"
}

# Usage: add_over_simde TABLE...
add_over_simde() {
  scripts/build.sh simde
  if [[ $host == x86_64 ]]; then on_cpu x86_64 native; else on_cpu x86_64 max; fi
  programs=build/simde/tests/cpp
  tests/cpp/scripts/tile_permission.sh "${emulator[@]}" "$programs/treadle_probe"
  for table in "$@"; do
    [[ $table == *vnni ]] && filter=$only_int8 || filter='GTEST_FILTER=-Fork.*'
    add_run "$table" "over SIMDe" TREADLE_MAX_ISA="$table" TREADLE_TEST_SMALL=1 "$filter"
  done
}

# Usage: check_hidden_start ARCHITECTURE CPU. The probe checks its own answers.
check_hidden_start() {
  on_cpu "$1" "$2"
  local probe=("${emulator[@]}" "$programs/treadle_probe") usual hidden
  usual=$("${probe[@]}")
  hidden=$(unshare --map-root-user --mount \
    sh -ec 'mount -t tmpfs none /sys; mount -t tmpfs none /proc; exec "$@"' sh "${probe[@]}" 2>&1) ||
    hidden+=" (failed)"
  expect "All output on $1 with /sys and /proc hidden" "$hidden" "$usual"
  report+=("$(printf '%-12s %s' "${usual% *}" "starts on $1 ($2) with /sys and /proc hidden")")
}

for architecture in x86_64 aarch64; do
  scripts/build.sh "$(preset_for $architecture)"
  ctest --preset "$(preset_for $architecture)" --label-exclude suite
  if $all; then scripts/test_debug_symbols.sh "$(preset_for $architecture)"; fi
done

# These have no cap: each CPU must lead the library to its table.
add_emulated portable x86_64 Nehalem
add_emulated neon aarch64 cortex-a72
add_emulated neon_dot aarch64 neoverse-n1 "$only_int8"
add_emulated neon_bf16 aarch64 max
# qemu has no CPU with I8MM and without BF16.
add_emulated neon_i8mm aarch64 max TREADLE_MAX_ISA=neon_i8mm "$only_int8"

on_cpu aarch64 max
expect "Fast-math's kernel, and its packed size as a share of f32's" \
  "$(TREADLE_VERBOSE=1 "${emulator[@]}" "$programs/treadle_probe" 2>&1)" \
  '.*forward.* kernel=bfmmla .*neon_bf16 0\.5'

if [[ $host == x86_64 ]]; then
  if $all; then add_emulated portable aarch64 cortex-a72 TREADLE_MAX_ISA=portable; fi
  if cpu_has avx2; then add_native avx2; else add_emulated avx2 x86_64 max; fi
  if cpu_has avx_vnni; then add_native avx_vnni "$only_int8"; fi
  if cpu_has avx512bw; then add_native avx512; fi
  if cpu_has avx512_vnni; then add_native avx512_vnni "$only_int8"; fi
  if cpu_has avx512_bf16; then add_native avx512_bf16; fi
  if cpu_has amx_tile; then add_native amx; fi
  check_hidden_start x86_64 native
  check_hidden_start aarch64 max
else
  add_native portable
  add_native neon
  if cpu_has asimddp; then add_native neon_dot "$only_int8"; fi
  if cpu_has i8mm; then add_native neon_i8mm "$only_int8"; fi
  if cpu_has bf16; then add_native neon_bf16; fi
  add_emulated avx2 x86_64 max
  check_hidden_start x86_64 max
  check_hidden_start aarch64 native
fi
# AMX's model is stricter than one run on hardware, so it runs on every machine.
modelled=(amx)
for table in avx512_bf16 avx512 avx512_vnni avx_vnni; do
  if $all || ! cpu_has "${table/%512/512bw}"; then modelled+=("$table"); fi
done
add_over_simde "${modelled[@]}"

printf '%s\n' "${runs[@]}" | run_in_parallel

printf '\nThese ran and passed:\n'
printf '  %s\n' "${report[@]}" | sort
for source in src/kernels/isa/*.hpp; do
  table=$(basename "$source" .hpp)
  expect "The runs, which must include $table" " ${report[*]}" ".* $table +(natively|under|over) .*"
done
