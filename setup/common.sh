# shellcheck shell=bash
# Shared by the set-up scripts.

say() { printf 'run: %s\n' "$*" >&2; }
die() {
  say "$@"
  exit 1
}
has_program() { command -v "$1" >/dev/null; }

# Where a user's own data sets go. The trainer searches the same folders.
user_datasets=${LOCKSTEP_DATASETS:-${XDG_DATA_HOME:-${HOME:-}/.local/share}/datasets}

has_dataset() {
  [[ -d $user_datasets/fashion-mnist ]] ||
    [[ -z ${LOCKSTEP_DATASETS:-} && -d /usr/share/datasets/fashion-mnist ]]
}
