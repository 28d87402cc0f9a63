#!/usr/bin/env bash
# Builds and trains a project outside the checkout, which gets Lockstep in one of four ways.
# Usage: check.sh installed|archive|deb|fetched CMAKE BUILD_FOLDER [options for configuring it]
set -euo pipefail

way=$1 cmake=$2 build=$3
options=("${@:4}")
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
prefix="$work/moved here"
export CUDA_VISIBLE_DEVICES=

die() {
  echo "$1" >&2
  exit 1
}

skip_without() {
  command -v "$1" >/dev/null && return
  echo "SKIPPED: there is no $1"
  exit 77
}

pack() { "$(dirname "$cmake")/cpack" --config "$build/CPackConfig.cmake" -G "$1" -B "$work"; }

build_and_train() {
  if command -v ccache >/dev/null; then
    export CCACHE_BASEDIR=$work CMAKE_CXX_COMPILER_LAUNCHER=ccache
  fi
  mkdir "$work/user"
  cp "$root/tests/package/CMakeLists.txt" "$work/user"
  cp "$root/examples/managed_ddp.cpp" "$work/user/train.cpp"
  "$cmake" -S "$work/user" -B "$work/user/build" "${options[@]}" "$@"
  "$cmake" --build "$work/user/build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
  LOCKSTEP_RANKS=2 "$work/user/build/train" | grep 'epoch 4: loss 0\.0'
}

# Moves the installation in $1 to another folder, to show that it is relocatable, and then uses it.
use_installation() {
  mv "$1" "$prefix"
  if grep -rIlF -e "$1" -e "$build/include" "$prefix"; then
    die "These installed files are not relocatable."
  fi
  if grep -rhE '^#include' --exclude=dlpack.hpp --exclude=mpi.hpp "$prefix/include" | grep -vE '^#include <([a-z_]+|lockstep/.*)>$'; then
    die "A public header includes more than the standard library."
  fi
  build_and_train -DCMAKE_PREFIX_PATH="$prefix"
  grep -F "lockstep_DIR:PATH=$prefix/" "$work/user/build/CMakeCache.txt" ||
    die "The project found another Lockstep."
  "$prefix/bin/lockstep-mlp" --data generated --ranks 2 --max-steps 5 | grep 'done   5 steps'
  "$prefix/bin/lockstep-mlp-split" --data generated --pipeline 2 --max-steps 5 | grep 'done   5 steps'
  "$prefix/bin/lockstep-cnn" --help | grep ResNet-18
  "$prefix/bin/lockstep-gpt" --help | grep -e --prompt
}

installed() {
  "$cmake" --install "$build" --prefix "$work/first" >/dev/null
  use_installation "$work/first"
  "$cmake" --build "$work/user/build" --target plugin
  use_shared_library
}

# Checks what the shared library exports, and links a program to it through CMake and pkg-config.
use_shared_library() {
  local library exported flags
  library=$(find "$prefix" -name liblockstep.so)
  exported=$(nm --dynamic --defined-only --demangle "$library" | cut -d ' ' -f 3-)
  # An older nm cannot demangle all of Clang's names.
  if grep -vE '^((.* )?lockstep::|_ZNK?8lockstep)' <<<"$exported"; then
    die "These symbols are not Lockstep's."
  fi
  if grep -E '^lockstep::(cuda::|detail::(kernels|os|cpu|Reducer|Array|GroupImpl)::)' <<<"$exported"; then
    die "These symbols are private."
  fi
  "$cmake" --build "$work/user/build" --target train-shared
  LOCKSTEP_RANKS=2 "$work/user/build/train-shared" | grep 'epoch 4: loss 0\.0'

  skip_without pkg-config
  flags=$(PKG_CONFIG_PATH=${library%/*}/pkgconfig pkg-config --cflags --libs lockstep)
  xargs "$(sed -n 's/^CMAKE_CXX_COMPILER:[A-Z]*=//p' "$work/user/build/CMakeCache.txt")" \
    -std=c++20 "$work/user/train.cpp" -o "$work/by-hand" <<<"$flags"
  LD_LIBRARY_PATH=${library%/*} LOCKSTEP_RANKS=2 "$work/by-hand" | grep 'epoch 4: loss 0\.0'
}

archive() {
  pack TGZ
  mkdir "$work/unpacked"
  tar -xzf "$work"/lockstep-*.tar.gz -C "$work/unpacked"
  use_installation "$work"/unpacked/lockstep-*
}

# The .deb is unpacked and not installed, because installing needs root.
deb() {
  skip_without dpkg-shlibdeps
  local library owner depends owners=()
  while read -r library; do
    if ! owner=$(dpkg-query --search "$library" 2>/dev/null); then
      echo "SKIPPED: $library is not from a Debian package"
      exit 77
    fi
    owners+=("${owner%%:*}")
  done < <(sed -nE 's,^(LOCKSTEP_ONEDNN_LIBRARY|LOCKSTEP_zip_LIBRARY|LOCKSTEP_jpeg_LIBRARY|LOCKSTEP_png_LIBRARY|ZLIB_LIBRARY_RELEASE):[A-Z]+=/,/,p' "$build/CMakeCache.txt")

  pack DEB
  depends=$(dpkg-deb --field "$work"/lockstep_*.deb Depends)
  echo "Depends: $depends"
  for owner in "${owners[@]}" libstdc++6; do
    [[ " $depends," == *" $owner"[,\ ]* ]] || die "The .deb does not depend on $owner."
  done
  dpkg-deb --extract "$work"/lockstep_*.deb "$work/unpacked"
  use_installation "$work/unpacked/usr"
}

fetched() {
  skip_without git
  # Fetch from a new repository of the working tree, so that uncommitted changes are tested too.
  # shellcheck disable=SC2046  # The output must be split into one word for each variable.
  unset $(git rev-parse --local-env-vars)
  export GIT_CONFIG_GLOBAL=/dev/null
  local git=(git -C "$root" --git-dir="$work/lockstep.git" --work-tree="$root")
  git init --quiet --bare --initial-branch=main "$work/lockstep.git"
  echo "/${build#"$root"/}/" >>"$work/lockstep.git/info/exclude"
  "${git[@]}" add --all
  "${git[@]}" -c user.name=test -c user.email=test commit --quiet --message "The working tree"

  # An empty build type turns optimisation off, which makes the build fastest.
  build_and_train -DREPOSITORY="file://$work/lockstep.git" -DCMAKE_BUILD_TYPE=
  grep -qx 'LOCKSTEP_UNITY_BUILD:BOOL=OFF' "$work/user/build/CMakeCache.txt" ||
    die "This is no longer the build that compiles each source alone, and finds a missing #include."
  if find "$work/user/build/_deps/lockstep-build" -type d \( -name examples -o -name tests \) | grep .; then
    die "The project builds Lockstep's examples or tests."
  fi
  grep -qx 'CMAKE_BUILD_TYPE:STRING=' "$work/user/build/CMakeCache.txt" ||
    die "Lockstep changed the project's build type."
  "$cmake" --install "$work/user/build" --prefix "$prefix"
  [[ ! -e $prefix ]] || die "Installing the project installs Lockstep too."
}

cd "$work"
case $way in
  installed | archive | deb | fetched) "$way" ;;
  *) die "There is no way called $way." ;;
esac
