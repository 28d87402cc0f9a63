# shellcheck shell=bash
# Shared by the set-up scripts.

say() { printf 'run: %s\n' "$*" >&2; }
die() {
  say "$@"
  exit 1
}
stage() { printf '\n=== %s (at %d s)\n' "$1" "$SECONDS"; }
has_program() { command -v "$1" >/dev/null; }

has_header() {
  local prefixes prefix
  IFS=: read -ra prefixes <<<"${CMAKE_PREFIX_PATH:-}"
  for prefix in "${prefixes[@]}"; do
    [[ -e $prefix/include/$1 ]] && return
  done
  printf '#if !__has_include(<%s>)\n#error\n#endif\n' "$1" |
    "${CXX:-c++}" -x c++ -E - >/dev/null 2>&1
}

# shellcheck disable=SC2034  # For the scripts that keep tools there.
user_cache=${XDG_CACHE_HOME:-${HOME:-}/.cache}/lockstep

# Where a user's own data sets go. The trainer searches the same folders.
user_datasets=${LOCKSTEP_DATASETS:-${XDG_DATA_HOME:-${HOME:-}/.local/share}/datasets}

has_dataset() {
  [[ -d $user_datasets/fashion-mnist ]] ||
    [[ -z ${LOCKSTEP_DATASETS:-} && -d /usr/share/datasets/fashion-mnist ]]
}
