#!/usr/bin/env bash
# Installs a build, moves the installation, and uses it from a project outside the checkout.
# Usage: check.sh CMAKE BUILD_FOLDER [options for configuring the user's project]
set -euo pipefail

cmake=$1 build=$2
shift 2
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$cmake" --install "$build" --prefix "$work/first" >/dev/null
prefix="$work/moved here"
mv "$work/first" "$prefix"

if grep -rIlF -e "$work/first" -e "$build/include" "$prefix"; then
  echo "These installed files are not relocatable." >&2
  exit 1
fi
if grep -rhE '^#include' "$prefix/include" | grep -vE '^#include <([a-z_]+|lockstep/.*)>$'; then
  echo "A public header includes more than the standard library." >&2
  exit 1
fi

mkdir "$work/user"
cp "$here/CMakeLists.txt" "$work/user"
cp "$here/../../examples/managed_ddp.cpp" "$work/user/train.cpp"
"$cmake" -S "$work/user" -B "$work/user/build" -DCMAKE_PREFIX_PATH="$prefix" \
  -DCMAKE_CXX_FLAGS="-Wall -Wextra -Werror" "$@"
"$cmake" --build "$work/user/build"
cd "$work"
export CUDA_VISIBLE_DEVICES=
LOCKSTEP_RANKS=2 user/build/train | grep 'epoch 4: loss 0\.0'
"$prefix/bin/lockstep-mlp" --data generated --ranks 2 --max-steps 5 | grep 'done   5 steps'
