#!/usr/bin/env bash
# Usage: test_packages.sh [wheel | sdist | git | torch-VERSION]...
# Packages the last commit in each way, installs it into new environments outside the checkout, and
# runs a PyTorch model and an ONNX file there.
# `torch-VERSION` runs the Python tests on the wheel that `wheel` left.
source "$(dirname "$0")/common.sh"

need_packages git
pinned_torch=$(sed -n 's/^torch==//p' requirements-dev.txt)
mapfile -t releases < <(grep ^TESTED_RELEASES python/treadle/_compile/internals.py | grep -o '[0-9][0-9.]*')
(($# > 0)) || set -- wheel sdist git "${releases[@]/#/torch-}"

venv=$PWD/.venv
kept=$PWD/build/packages
work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT
clone=$work/clone
git clone --quiet . "$clone"
cd "$work"
"$venv/bin/python" "$clone/tests/packages/export_model.py"

# pip compiles no bytecode here, so Python has to keep what it compiles of the modules in use.
unset PYTHONDONTWRITEBYTECODE

fail() {
  echo "$*" >&2
  exit 1
}

# Builds see a compiler and these, so that pip has to fetch CMake and Ninja.
mkdir tools
for tool in "$CXX" ar as ccache git ld ranlib strip uname; do
  ln --symbolic "$(command -v "$tool")" tools/
done

# Usage: pip_in ENVIRONMENT ARGUMENT... Creates the environment if it is new.
# pip unpacks sources into a new folder each time. With the build inside that folder, ccache sees
# the same relative paths, and the library is compiled only once.
pip_in() {
  [[ -d $1 ]] || "$venv/bin/python" -m venv --without-pip "$1"
  PATH=$work/tools TMPDIR=$work CCACHE_BASEDIR=$work SKBUILD_BUILD_DIR=build/python \
    PIP_NO_CACHE_DIR=1 PIP_COMPILE=0 "$venv/bin/pip" --python "$1/bin/python" --quiet "${@:2}"
}

site_packages() {
  "$1/bin/python" -c 'import site; print(site.getsitepackages()[0])'
}

# Usage: add_torch ENVIRONMENT VERSION. PyTorch takes gigabytes, so it and the tests' packages are
# kept between runs in an environment without Treadle, which comes last on this one's path.
add_torch() {
  local libraries=$kept/torch-$2
  pip_in "$libraries" install "torch==$2"
  grep --invert-match -E '^(torch|clang-.*|mypy|ruff)==' "$clone/requirements-dev.txt" >needed.txt
  pip_in "$libraries" install --requirement needed.txt
  site_packages "$libraries" >"$(site_packages "$1")/libraries.pth"
}

# Usage: install_and_run ENVIRONMENT PACKAGE TORCH_VERSION
install_and_run() {
  pip_in "$1" install "$2"
  "$1/bin/python" "$clone/tests/packages/numpy_alone.py"
  "$1/bin/treadle" info >/dev/null
  "$1/bin/treadle" run model.onnx x.npy >/dev/null
  add_torch "$1" "$3"
  "$1/bin/python" "$clone/tests/packages/run_model.py" "$3"
}

test_wheel() {
  rm -rf "$kept/wheel"
  pip_in builder wheel --no-deps --wheel-dir "$kept/wheel" "$clone"
  "$venv/bin/python" -m zipfile --extract "$kept"/wheel/*.whl unpacked
  local extension strays
  extension=$(echo unpacked/treadle/_native.*.so)
  strays=$(find unpacked -type f ! -path '*.dist-info/*' ! -path "$extension" \
    ! -name '*.py' ! -name '*.pyi' ! -name py.typed)
  [[ -z $strays ]] || fail "The wheel should not hold: $strays"
  readelf --sections --dynamic --wide "$extension" >elf.txt
  if grep -E '\.symtab|\.debug_|RPATH|RUNPATH' elf.txt; then
    fail "The extension has symbols, or a search path of the machine that built it."
  fi
  install_and_run from-wheel "$kept"/wheel/*.whl "$pinned_torch"
}

test_sdist() {
  # What a developer's checkout collects must stay out.
  mkdir --parents "$clone"/{build,other-build,python/treadle/__pycache__}
  touch "$clone"/{build/stray.o,other-build/stray.o,python/treadle/__pycache__/stray.pyc}
  env --chdir "$clone" "$venv/bin/python" -c \
    'import sys, scikit_build_core.build as backend; backend.build_sdist(sys.argv[1])' "$work"
  tar --list --file treadle-*.tar.gz >sdist.txt
  if grep -E '\.(a|o|pyc|so)$|CMakeCache' sdist.txt; then fail "The sdist holds build products."; fi
  install_and_run from-sdist treadle-*.tar.gz "$pinned_torch"
}

test_git() {
  install_and_run from-git "git+file://$clone" "$pinned_torch"
}

# The clone's package is under python/, which is not on the tests' path.
test_torch() {
  install_and_run "with-torch-$1" "$kept"/wheel/*.whl "$1"
  env --chdir "$clone" OMP_WAIT_POLICY=passive "$work/with-torch-$1/bin/python" -m pytest --quiet \
    --numprocesses logical --maxprocesses 8 --dist worksteal
}

for step in "$@"; do
  SECONDS=0
  case $step in
    wheel | sdist | git) "test_$step" ;;
    torch-*) test_torch "${step#torch-}" ;;
    *) fail "Unknown step $step; expected wheel, sdist, git or torch-VERSION." ;;
  esac
  echo "$step passed in $SECONDS s"
done
