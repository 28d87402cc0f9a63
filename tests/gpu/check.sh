#!/usr/bin/env bash
# ./run gpu-check: builds for this machine's GPUs, tests on them, and writes one report.
# It installs nothing and needs no network. See docs/gpu.md.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
# shellcheck source=setup/common.sh
source "$root/setup/common.sh"
# shellcheck source=setup/cuda.sh
source "$root/setup/cuda.sh"

headers=$root/build/headers
build=$root/build/gpu-check

# $1 is a CMake cache that knows where they are.
pack_headers() {
  local pair folder
  rm -rf "$headers"
  mkdir -p "$headers"
  for pair in fmt:fmt json:nlohmann cli11:CLI doctest:doctest; do
    folder=$(sed -n "s/^LOCKSTEP_${pair%:*}_DIR:PATH=//p" "$1")
    cp -RL "$folder/${pair#*:}" "$headers"
  done
  say "the header-only libraries are in $headers; copy it with the checkout"
}

if [[ ${1:-} == --pack-headers ]]; then
  pack_headers "$2"
  exit
fi

report=${1:-$root/build/gpu-check.txt}
architectures=$(gpu_architectures)
[[ -n $architectures ]] || die "gpu-check needs an NVIDIA GPU; ./run sim needs none"
listed=$(cuda_options "$architectures")
mapfile -t options <<<"$listed"
mkdir -p "$root/build"
: >"$report"

summary=''
# Runs a command with its output in the report.
step() {
  local name=$1 start=$SECONDS result=passed
  shift
  printf '\n=== %s\n' "$name" | tee -a "$report"
  "$@" 2>&1 | tee -a "$report" || result="FAILED with exit code $?"
  result=${result/with exit code 124/by running out of time}
  summary+="$result: $name ($((SECONDS - start)) s)"$'\n'
  [[ $result == passed ]]
}

# Runs a command for at most $1 seconds, and never past the end of the whole check's 8 minutes.
within() {
  local left=$((475 - SECONDS))
  ((left > 0)) || return 124
  timeout --kill-after 3 $(($1 < left ? $1 : left)) "${@:2}"
}

describe() {
  nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv,noheader
  "$(find_nvcc)" --version | tail -n 2
}

build_programs() {
  cmake -S "$root" -B "$build" -DLOCKSTEP_BUILD_TESTS=ON -DCMAKE_INCLUDE_PATH="$headers" \
    --log-level=WARNING "${options[@]}" &&
    cmake --build "$build" --target test-gpu lockstep-mlp step-bench --parallel "$(nproc)" >/dev/null
}

export LOCKSTEP_TEST_DEVICE=cuda LOCKSTEP_TEST_LARGE=1
step "the machine" describe || true
if step "the build" build_programs; then
  step "the shared tests, on all GPUs" within 150 "$build/bin/test-gpu" || true
  step "the trainer, on all GPUs" within 30 "$build/bin/lockstep-mlp" --device cuda --data generated || true
  if has_program python3; then
    step "the benchmark" within 90 python3 -B "$root/bench/compare/main.py" --device cuda \
      --programs "$build/bin" --rounds 1 --allow-misses || true
  else
    step "the default MLP's step, in seconds" within 30 env LOCKSTEP_RANKS=1 \
      "$build/bin/step-bench" cuda graph 128 784 256 128 10 || true
    summary+=$'SKIPPED: the rest of the benchmark, which needs python3\n'
  fi
  if sanitizer=$(PATH=$PATH:$(dirname "$(find_nvcc)") command -v compute-sanitizer); then
    for tool in memcheck racecheck; do
      # Running out of memory, which one test does on purpose, is an API error.
      step "compute-sanitizer's $tool" within 60 env LOCKSTEP_RANKS=1 "$sanitizer" --tool "$tool" \
        --kernel-name kns=lockstep --error-exitcode 1 --report-api-errors no "$build/bin/test-gpu" \
        '--source-file=*/core/*,*/surface_test.cpp,*/nn/*,*/optim/*' || true
    done
  else
    summary+=$'SKIPPED: compute-sanitizer, which is not installed\n'
  fi
fi

printf '\n=== Summary\n%s' "$summary" | tee -a "$report"
say "the report is in $report"
[[ $summary != *FAILED* ]]
