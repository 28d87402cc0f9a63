#!/usr/bin/env bash
# Serves `./run exercise` before anything is built. It prints the list of exercises or the help and
# exits with 0, or refuses a wrong number with 2. It exits with 3 if the grader is needed.
set -euo pipefail
cd "$(dirname "$0")"

numbers=$(printf '%s\n' [0-9]*_*.cpp | cut -d _ -f 1 | sort -nu)

# An exercise's title is the first line of its page.
list() {
  local number
  for number in $numbers; do
    printf '%4s  %s\n' "$number" "$(sed -n '1s|^# [0-9]*\. ||p' ../../docs/exercises/"$number"-*.md)"
  done
}

if (($# == 0)) || [[ " $* " == *' --help '* || " $* " == *' -h '* ]]; then
  cat <<END
Usage: ./run exercise N [FLAGS]
Compiles your answer in examples/exercises/N_*.cpp, and grades it. The tasks are in docs/exercises.

$(list)

  --json                Print the scores as JSON
  --solution            Grade the reference solution instead
  --file FILE           Grade this file instead
  --time-limit SECONDS  The most CPU time for one check (5)
END
  exit
fi

for number in $numbers; do
  [[ $1 != "$number" ]] || exit 3
done
printf 'There is no exercise %q. Give one of these numbers first:\n%s\n' "$1" "$(list)" >&2
exit 2
