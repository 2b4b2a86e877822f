#!/usr/bin/env bash
# Usage: stress.sh [STEP...]. By default, every step of the list at the end.
# SEED=N, from 0 to 20000, chooses other problems. A step that fails prints its command.
source "$(dirname "$0")/common.sh"

seed=${SEED:-0}
if [[ ! $seed =~ ^(0|[1-9][0-9]{0,4})$ ]] || ((seed > 20000)); then
  echo "SEED is $seed, expected 0 to 20000" >&2
  exit 2
fi
first_seed=$((seed * 100000 + 1))
tests=tests/cpp/treadle_tests
stress=tests/stress/treadle_stress

export UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1 TSAN_OPTIONS=halt_on_error=1
# The one table that the `stress` preset builds under the sanitizers.
sanitized=TREADLE_MAX_ISA=$([[ $host == x86_64 ]] && echo avx2 || echo neon)

# Usage: bounded SECONDS [NAME=VALUE...] COMMAND...
bounded() {
  timeout --foreground --verbose "$1" env "${@:2}" || {
    echo "Failed: ${*:2}" >&2
    return 1
  }
}

# Usage: seeded PROGRAM FILTER COUNT [NAME=VALUE...]
seeded() {
  bounded 900 TREADLE_TEST_SEED=$first_seed TREADLE_TEST_SEEDS="$3" "${@:4}" "build/$1" \
    --gtest_filter="$2" --gtest_brief=1 --gtest_fail_fast --gtest_also_run_disabled_tests
}

# Each line: a program, its tests, how many seeds each gets, and the most multiply-adds of a problem.
random_problems() {
  local linear='Linear.P*ForwardMatchesTheReference:Linear.GradientsMatchTheReference'
  local products="$linear:Matmul.MatchesTheReference"
  cat <<END
$tests Conv/ConvKinds.Forward* 3000 300000
$tests Conv/ConvKinds.Gradients* 2000 300000
$tests $products 3000 300000
$tests Rnn.SmallRandom* 6000 600000
$tests Program.RandomGraphs* 2000 300000
$tests *MatchesTheDefinition:Pool.MatchesTheReference 2000 300000
$tests Elementwise.MatchesTheReference:Embedding.MatchesTheReference 2000 300000
$tests Integers.Random*:Quantize.Random*:FourBitQuantize.Ragged*:FourBitQuantize.Blocks* 1000 300000
$tests KeptRun.Gives* 300 300000
$tests Chain.RandomChains* 5000 300000
$tests Rearrange.Copies*:Rearrange.LooksUp*:Rearrange.Concat*:Rearrange.Pads:Rearrange.Resizes 3200 300000
$tests Conv/ConvKinds.* 80 12000000
$tests $products:Attention*.MatchesTheDefinition:Pool.MatchesTheReference 80 12000000
$tests Rnn.SmallRandom* 300 12000000
$stress Bands.* 100 12000000
END
}

step_random() {
  scripts/build.sh stress treadle_tests treadle_stress
  export -f bounded seeded
  export first_seed sanitized
  # xargs starts nothing more after a status of 255.
  random_problems | xargs --max-procs "$(nproc)" --max-args 4 bash -c \
    'seeded "stress/$0" "$1" "$2" TREADLE_TEST_WORK="$3" "$sanitized" || exit 255' |
    awk '/ random problems ran/ { total += $1 } { print; fflush() }
      END { print total + 0, "random problems ran in all, of at least 100000."; exit total < 100000 }'
}

# A finding is saved as build/stress/crash-*. Give treadle_fuzz that file to replay it.
step_fuzz() {
  local seconds=${FUZZ_SECONDS:-60}
  scripts/build.sh stress treadle_fuzz
  bounded $((seconds + 120)) "$sanitized" build/stress/tests/stress/treadle_fuzz \
    -seed=$first_seed -max_total_time="$seconds" -max_len=256 -len_control=0 -timeout=30 \
    -artifact_prefix=build/stress/ -verbosity=0 -print_funcs=0 -print_final_stats=1
}

step_onnx() {
  scripts/build.sh stress treadle_tests
  seeded stress/$tests 'ModelFuzz.*' 50000 "$sanitized"
}

step_memory() {
  scripts/build.sh stress treadle_tests treadle_stress
  seeded stress/$stress 'OutOfMemory.*' 1 "$sanitized"
  seeded stress/$tests 'Memory.TheFirstFork*' 1 "$sanitized"
}

step_limits() {
  scripts/build.sh stress treadle_tests
  seeded stress/$tests '*Errors.*:CApiInput.*:*EmptyTensor*:*.Refuses*:*.NamesTheBad*' 1 "$sanitized"
}

step_races() {
  scripts/build.sh tsan treadle_stress
  seeded tsan/$stress 'Crowd.Shares*' 2 TREADLE_MAX_ISA=portable
}

step_threads() {
  scripts/build.sh test treadle_tests treadle_stress
  seeded test/$stress 'Crowd.*:Child.*' 4
  seeded test/$tests 'Threads*:Phases.*:Fork.*' 100
}

step_large() {
  scripts/build.sh test treadle_tests treadle_stress
  seeded test/$stress 'Past2GiB.*' 1
  seeded test/$tests '*2GiB:*Gibibytes*' 1
}

step_soak() {
  scripts/build.sh test treadle_stress
  seeded test/$stress 'Soak.*' 1
}

step_python() {
  bounded 3600 TREADLE_TEST_SEED=$first_seed TREADLE_TEST_SEEDS=200 PYTHONPATH=tests/python \
    .venv/bin/python -m pytest --exitfirst tests/stress tests/python/test_process.py
}

(($# > 0)) || set -- limits memory fuzz onnx random races threads large soak python
for step in "$@"; do
  if ! declare -F "step_$step" >/dev/null; then
    echo "The step is $step, expected one of:" $(compgen -A function step_ | cut -d_ -f2) >&2
    exit 2
  fi
  echo "== $step, with SEED=$seed"
  "step_$step"
done
