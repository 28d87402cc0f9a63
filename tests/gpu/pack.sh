#!/usr/bin/env bash
# Copies what an offline machine lacks into the checkout's build folder.
# Usage: pack.sh --pack|--pack-headers CMAKE_CACHE, where the cache knows where the headers are.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
# shellcheck source=setup/common.sh
source "$root/setup/common.sh"
# shellcheck source=tests/gpu/build.sh
source "$root/tests/gpu/build.sh"

mkdir -p "$root/build"
draft=$(mktemp -d "$root/build/pack-XXXXXX")
trap 'rm -rf "$draft"' EXIT
mkdir "$draft/headers" "$draft/datasets"
for pair in fmt:fmt json:nlohmann cli11:CLI doctest:doctest; do
  cp -RL "$(sed -n "s/^LOCKSTEP_${pair%:*}_DIR:[A-Z]*=//p" "$2")/${pair#*:}" "$draft/headers"
done
rm -rf "$packed_headers"
mv "$draft/headers" "$packed_headers"
packed=("$packed_headers")

if [[ $1 == --pack ]]; then
  has_dataset || die "Fashion-MNIST is not installed; run ./run setup, or use --pack-headers"
  dataset=$user_datasets/fashion-mnist
  [[ -d $dataset ]] || dataset=/usr/share/datasets/fashion-mnist
  mkdir "$draft/datasets/fashion-mnist"
  for file in "$dataset"/*ubyte*; do
    copy=$draft/datasets/fashion-mnist/$(basename "$file" .gz).gz
    if [[ $file == *.gz ]]; then cp -L "$file" "$copy"; else gzip -c "$file" >"$copy"; fi
  done
  mkdir -p "$packed_datasets"
  rm -rf "$packed_datasets/fashion-mnist"
  mv "$draft/datasets/fashion-mnist" "$packed_datasets"
  packed+=("$packed_datasets")
fi
say "copy these with the checkout, $(du -cm "${packed[@]}" | tail -n 1 | cut -f 1) MB in all: ${packed[*]#"$root"/}"
