#!/usr/bin/env bash
# Usage: tile_permission.sh [EMULATOR...] PROBE. Tests when AMX's table is chosen.
source "$(dirname "$0")/expect.sh"
unset TREADLE_MAX_ISA TREADLE_VERBOSE

usual=$("$@")
expect "The table that nobody asked for" "${usual% *}" '(portable|avx.*)'
if [[ $* == *simde* ]] || grep -qw amx_tile /proc/cpuinfo && [[ $1 != qemu* ]]; then
  expect "The table with a signal stack of Python's size" "$("$@" amx 16384)" 'amx 0\.5'
fi
# Linux refuses then. Had the library asked as it was loaded, this stack could not be installed.
expect "The table with a small signal stack" "$("$@" amx 8192)" "$usual"
