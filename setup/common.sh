# shellcheck shell=bash
# Defines the small functions and the folders that the project's scripts share.

say() { printf 'run: %s\n' "$*" >&2; }
die() {
  say "$@"
  exit 1
}
stage() { printf '\n=== %s (at %d s)\n' "$1" "$SECONDS"; }
has_program() { command -v "$1" >/dev/null; }

# Succeeds if the header $1 is under CMAKE_PREFIX_PATH, or if the compiler finds it by itself.
has_header() {
  local prefixes prefix
  IFS=: read -ra prefixes <<<"${CMAKE_PREFIX_PATH:-}"
  for prefix in "${prefixes[@]}"; do
    [[ -e $prefix/include/$1 ]] && return
  done
  printf '#if !__has_include(<%s>)\n#error\n#endif\n' "$1" |
    "${CXX:-c++}" -x c++ -E - >/dev/null 2>&1
}

# shellcheck disable=SC2034  # Other scripts keep their tools in this folder.
user_cache=${XDG_CACHE_HOME:-${HOME:-}/.cache}/lockstep

# This folder holds the user's own data sets. The trainer searches the same folders as find_dataset.
user_datasets=${LOCKSTEP_DATASETS:-${XDG_DATA_HOME:-${HOME:-}/.local/share}/datasets}

# Prints the folder that holds Fashion-MNIST, or fails. Any arguments are folders to search first.
# shellcheck disable=SC2120  # Only the GPU check passes any.
find_dataset() {
  local folder folders=("$@" "$user_datasets")
  [[ -n ${LOCKSTEP_DATASETS:-} ]] || folders+=(/usr/share/datasets)
  for folder in "${folders[@]}"; do
    if [[ -d $folder/fashion-mnist ]]; then
      echo "$folder/fashion-mnist"
      return
    fi
  done
  return 1
}
has_dataset() { find_dataset >/dev/null; }

# Prints the value of the CMake variable $2 in the build folder $1, or nothing if it was not found.
cached() { sed -n "/NOTFOUND/d; s/^$2:[A-Z]*=//p" "$1/CMakeCache.txt"; }
