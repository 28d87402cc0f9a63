#!/usr/bin/env bash
# ./run scale: how a wide model's training speeds up with more GPUs, or cores.
# Usage: scale.sh STEP_BENCH [--device auto|cpu|cuda] [--max-ranks N]
set -euo pipefail
export LC_ALL=C
# shellcheck source=setup/common.sh
source "$(dirname "$0")/../setup/common.sh"

bench=$1 device=auto most=
shift
while (($# > 0)); do
  case $1=${2:-} in
    --device=auto | --device=cpu | --device=cuda) device=$2 ;;
    --max-ranks=[1-9] | --max-ranks=[1-9][0-9]) most=$2 ;;
    *) die "scale takes --device auto|cpu|cuda and --max-ranks N, not '$*'" ;;
  esac
  shift 2
done
read -r device available < <("$bench" "$device" count)
((available > 0)) || die "there is no GPU to use"
: "${most:=$((available < 64 ? available : 64))}"

widths=(784 2048 2048 10) batch=512
if [[ $device == cuda ]]; then widths=(784 4096 4096 4096 10) batch=16384; fi
echo "MLP ${widths[*]} on $device, of which there are $available; momentum SGD, generated data"
if [[ -n ${LOCKSTEP_LINK:-} ]]; then echo "on a simulated link of $LOCKSTEP_LINK"; fi
echo "strong: $batch samples a step in all; weak: $batch on each rank"
printf '%-7s %5s %12s %9s %11s\n' scaling ranks samples/s speed-up efficiency

alone=$(LOCKSTEP_RANKS=1 "$bench" "$device" graph "$batch" "${widths[@]}")
for scaling in strong weak; do
  for ((ranks = 1; ranks <= most; ranks *= 2)); do
    rows=$batch seconds=$alone
    if [[ $scaling == strong ]]; then rows=$((batch / ranks)); fi
    if ((ranks > 1)); then
      seconds=$(LOCKSTEP_RANKS=$ranks "$bench" "$device" graph "$rows" "${widths[@]}")
    fi
    awk -v s="$scaling" -v n="$ranks" -v rows="$rows" -v t="$seconds" -v b="$batch" -v t1="$alone" \
      'BEGIN { rate = n * rows / t; up = rate / (b / t1)
               printf "%-7s %5d %12.0f %8.2fx %10.0f%%\n", s, n, rate, up, 100 * up / n }'
  done
done
