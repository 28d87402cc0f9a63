#!/usr/bin/env bash
# Serves `./run lesson`. With no argument, it lists the lessons. With a number, it prints that
# lesson's CMake target.
set -euo pipefail
cd "$(dirname "$0")"

# A lesson's title is the first line of its program.
list() {
  local source
  for source in [0-9]*_*.cpp; do
    printf '%4s  %s\n' "${source%%_*}" "$(sed -n '1s|^// ||p' "$source")"
  done | sort -n
}

if (($# == 0)); then
  echo "Start one with ./run lesson N. Their pages are in docs/lessons."
  list
  exit
fi

for source in [0-9]*_*.cpp; do
  if [[ $* == "${source%%_*}" ]]; then
    echo "lesson-$1"
    exit
  fi
done
printf 'There is no lesson %q. Give one of these numbers:\n%s\n' "$*" "$(list)" >&2
exit 1
