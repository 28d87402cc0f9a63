#!/usr/bin/env bash
# How long a one-file program takes to compile and link against an installed Lockstep, optimised
# and with no cache. Fails if the median of five builds is 5 s or more.
# Usage: compile_time.sh [BUILD_FOLDER], after ./run build
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
build=${1:-$root/build/release}
limit=5
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export CCACHE_DISABLE=1 LC_ALL=C

cmake --install "$build" --prefix "$work/prefix" >/dev/null
cp "$root/tests/package/CMakeLists.txt" "$work"
cp "$root/examples/managed_ddp.cpp" "$work/train.cpp"
cmake -S "$work" -B "$work/build" -G Ninja -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_PREFIX_PATH="$work/prefix" >/dev/null

TIMEFORMAT='%R %U %S'
for _ in 1 2 3 4 5; do
  if ! { time cmake --build "$work/build" --clean-first >"$work/log" 2>&1; } 2>>"$work/times"; then
    cat "$work/log" >&2
    exit 1
  fi
done
sort -n "$work/times" | awk -v limit="$limit" 'NR == 3 {
  printf "examples/managed_ddp.cpp: %.1f s (%.1f s of CPU); the target is under %d s\n", $1, $2 + $3, limit
  exit $1 >= limit
}'
