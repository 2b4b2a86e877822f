# Sourced by the tests in this folder.
set -euo pipefail

# Usage: expect WHAT ACTUAL PATTERN. The extended regular expression must match all of ACTUAL.
expect() {
  local pattern="^($3)\$"
  if [[ ! $2 =~ $pattern ]]; then
    printf '%s:\n%s\nExpected: %s\n' "$1" "$2" "${3:-nothing}" >&2
    exit 1
  fi
}

# Prints the lines that do not match. Unlike grep, it succeeds when there are none.
without() {
  sed -E "\\%$1%d"
}
