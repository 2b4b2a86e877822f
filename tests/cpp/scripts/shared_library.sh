#!/usr/bin/env bash
# Usage: shared_library.sh NM READELF LIBRARY. What the library exports, needs and does when it is
# loaded (promises 7 and 10 of the design).
source "$(dirname "$0")/expect.sh"
nm=$1 readelf=$2 library=$3
headers=$(dirname "$0")/../../../include/treadle

public=$(grep -rhoP '^(class TREADLE_API \K\w+|TREADLE_API [^(]* \K\w+(?=\())' "$headers" | paste -sd '|')
exports=$("$nm" --dynamic --demangle --defined-only --format=just-symbols "$library")
expect "Exports" "$exports" '.*treadle::Linear::forward.*'
expect "Exports that no header marks" \
  "$(without "^((typeinfo|typeinfo name|vtable) for )?(treadle::)?($public)\\b" <<<"$exports")" ''
expect "The C functions" "$(grep '^treadle_' <<<"$exports" | sort)" \
  "$(grep -hoP '^TREADLE_API [^(]* \K\w+(?=\()' "$headers"/*.h | sort)"

needed=$("$readelf" --dynamic "$library" | grep -oP 'NEEDED.*\[\K[^]]*')
expect "Needed libraries besides the runtimes" \
  "$(without '^(lib(c|m|gcc_s|stdc\+\+|gomp|omp|pthread)\.so|ld-linux)' <<<"$needed")" ''

imports=$("$nm" --dynamic --undefined-only --format=just-symbols "$library")
expect "Imports that list folders or make code" \
  "$(sed -nE '/^(opendir|dlopen|mprotect|memfd_create)(@|$)/p' <<<"$imports")" ''
expect "Sources that open files, besides those for a model's own and its CPU quota" \
  "$(grep -rlE '<(fstream|fcntl\.h)>|\bfopen\(' "$headers/../../src" |
    without '/platform/(file|cpu_quota)\.cpp$')" ''
expect "Segments that are writable and executable" \
  "$("$readelf" --segments --wide "$library" | sed -n '/ RWE /p')" ''

# The table has 8 bytes for each function. The compiler's runtime adds one, and on AArch64 another.
symbols=$("$nm" --demangle --format=just-symbols "$library")
allowed=$(grep -cE '^(frame_dummy|init_have_lse_atomics)$|::watch_forks\(\)$' <<<"$symbols")
expect "Bytes in the table of functions that run at load time" \
  "$("$readelf" --dynamic "$library" | grep -oP 'INIT_ARRAYSZ\) *\K\d+')" $((8 * allowed))
