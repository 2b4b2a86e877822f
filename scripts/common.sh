# Sourced by every script here: stops at the first failure, and works from the project's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

host=$(uname -m)

# The tests, the Python package and the benchmark build the same objects. Relative paths let ccache
# see that, from folders that are equally deep.
export CXX=${CXX:-g++} CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_DIR=$PWD/build/ccache
export CCACHE_BASEDIR=$PWD

# Installs those of the named Debian packages that are missing.
need_packages() {
  local package missing=() as_root=()
  for package in "$@"; do
    if [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>&1) != installed* ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]} > 0)) || return 0
  ((EUID == 0)) || as_root=(sudo)
  echo "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --yes --no-install-recommends "${missing[@]}"
}

# Installs what it takes to build for an architecture, and to run the result.
need_toolchain() {
  [[ $1 == "$host" ]] || need_packages "g++-${1//_/-}-linux-gnu" qemu-user
}

# Installs what a CMake preset takes.
need_preset() {
  need_packages ccache cmake ninja-build
  [[ $1 == release ]] || need_packages googletest
  case $1 in
    clang) need_packages clang-19 libomp-19-dev ;;
    stress) need_packages clang-19 libclang-rt-19-dev libomp-19-dev llvm-19 ;;
    aarch64 | x86_64) need_toolchain "$1" ;;
    simde)
      need_packages libsimde-dev
      need_toolchain x86_64
      ;;
  esac
}

# Whether this machine's CPU has a feature, by the name that Linux gives it.
cpu_has() {
  grep --quiet --word-regexp "$1" /proc/cpuinfo
}

# Runs each line of the input as a command, on all cores. It fails if any of them does.
run_in_parallel() {
  xargs --delimiter '\n' --max-procs "$(nproc)" --max-args 1 bash -c
}

cpp_files() {
  find bench examples include python src tests -name '*.[ch]pp' -o -name '*.[ch]' | sort
}
