#!/usr/bin/env bash
# Implements ./run gpu-check, which builds for this machine's GPUs, tests on them, and writes a
# report as it goes. It installs nothing and needs no network. See docs/gpu-check.md.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
# shellcheck source=setup/common.sh
source "$root/setup/common.sh"
# shellcheck source=setup/cuda.sh
source "$root/setup/cuda.sh"
# shellcheck source=tests/gpu/build.sh
source "$root/tests/gpu/build.sh"
# shellcheck source=tests/gpu/steps.sh
source "$root/tests/gpu/steps.sh"
# shellcheck source=tests/gpu/parts.sh
source "$root/tests/gpu/parts.sh"

usage() {
  cat <<'END'
Usage: ./run gpu-check [correct] [ranks] [speed] [OPTIONS] [REPORT]
Runs the parts that are named, or all three. REPORT is a file (build/gpu-check.txt).
  --programs DIR   Use the programs in DIR, and build nothing
  --minutes N      End within N minutes (8 for one part, 12 for more)
  --cases N        Run at most N test cases in each step
  --simulate       Run on the simulator, which needs no GPU
On a machine that is set up, for one that is offline:
  ./run gpu-check --pack           Copy the libraries and Fashion-MNIST into build/
  ./run gpu-check --pack-headers   Copy only the libraries
END
}

parts=() report='' programs='' minutes='' simulate=''
while (($# > 0)); do
  case $1 in
    correct | ranks | speed) [[ " ${parts[*]} " == *" $1 "* ]] || parts+=("$1") ;;
    --programs)
      [[ -x ${2:-}/test-gpu ]] || die "--programs needs a folder with test-gpu in it, not '${2:-}'"
      programs=$(cd "$2" && pwd)
      shift
      ;;
    --minutes | --cases)
      [[ ${2:-} =~ ^[1-9][0-9]{0,5}$ ]] || die "$1 needs a whole number, not '${2:-}'"
      if [[ $1 == --minutes ]]; then minutes=$2; else max_cases=$2; fi
      shift
      ;;
    --simulate) simulate=yes ;;
    -h | --help) usage && exit ;;
    -*) die "'$1' is not an option; see ./run gpu-check --help" ;;
    *)
      [[ -z $report ]] || die "'$report' and '$1' cannot both be the report; the parts are correct, ranks and speed"
      report=$1
      ;;
  esac
  shift
done
((${#parts[@]} > 0)) || parts=(correct ranks speed)
: "${minutes:=$((${#parts[@]} > 1 ? 12 : 8))}" "${report:=$root/build/gpu-check.txt}"
[[ ! -d $report ]] || report=$report/gpu-check.txt

if [[ -n $simulate ]]; then
  export LOCKSTEP_SIM_GPUS=${LOCKSTEP_SIM_GPUS:-1}
  architectures=90
else
  unset LOCKSTEP_SIM_GPUS
  # The simulator is too slow for ResNet's layers, and for messages larger than NCCL's buffers.
  export LOCKSTEP_TEST_LARGE=1
  architectures=$(gpu_architectures)
  [[ -n $architectures ]] || die "gpu-check needs an NVIDIA GPU; --simulate needs none"
fi
[[ -n $programs ]] || require_build_tools

# Reserve the last 10 seconds for killing a step that hangs, and for writing the summary.
end=$((minutes * 60 - 10))
start_report "$report" "${simulate:+SIMULATED }${parts[*]}"
export LOCKSTEP_TEST_SOURCE_DIR=$root
describe_machine 2>&1 | write
export_dataset

deadline=$end
if [[ -z $programs ]]; then
  programs=$check_build/bin${simulate:+/sim}
  part=build
  command_step "the build" build_programs "$architectures" "$simulate" || parts=()
else
  export_library_path
fi

# Each part gets a weighted share of the time that is left, so later parts gain any unused time.
declare -A weight=([correct]=3 [ranks]=5 [speed]=3)
weight_left=0
for part in "${parts[@]}"; do ((weight_left += weight[$part])); done
for part in "${parts[@]}"; do
  deadline=$((SECONDS + (end - SECONDS) * weight[$part] / weight_left))
  weight_left=$((weight_left - weight[$part]))
  "part_$part"
done
end_report
