#!/usr/bin/env bash
# Copies the libraries and the data set that an offline machine lacks into this checkout's build/.
# Usage: pack.sh --pack|--pack-headers CMAKE_CACHE
# The cache is that of a configured build, and says where each library is installed.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
# shellcheck source=setup/common.sh
source "$root/setup/common.sh"
# shellcheck source=tests/gpu/build.sh
source "$root/tests/gpu/build.sh"
build=$(dirname "$2")

# Copies the library $1 into the folder $2, with the shared libraries that it loads.
copy_library() {
  local soname needed
  cp -L "$1" "$2"
  [[ $1 != *.a ]] || return 0
  # The linker looks for libzip.so, but a program loads it by its soname, such as libzip.so.4.
  soname=$(readelf --dynamic "$1" | sed -n 's/.*(SONAME).*\[\(.*\)\]/\1/p')
  cp -L "$1" "$2/${soname:?}"
  ldd "$1" | sed -nE "\,$runtime_libraries,d; s/.* => (.*) \(0x.*/\1/p" |
    while read -r needed; do cp -L "$needed" "$2"; done
}

mkdir -p "$root/build"
draft=$(mktemp -d "$root/build/pack-XXXXXX")
trap 'rm -rf "$draft"' EXIT
mkdir -p "$draft/headers/lib" "$draft/datasets"
for pair in "${required_headers[@]}" zip:zipconf.h zlib:zconf.h; do
  header=${pair#*:}
  folder=$(cached "$build" "LOCKSTEP_${pair%:*}_DIR")
  cp -RL "${folder:?CMake has not found $header}/${header%%/*}" "$draft/headers"
done
for variable in LOCKSTEP_zip_LIBRARY LOCKSTEP_utf8proc_LIBRARY ZLIB_LIBRARY_RELEASE; do
  copy_library "$(cached "$build" "$variable")" "$draft/headers/lib"
done
rm -rf "$packed_headers"
mv "$draft/headers" "$packed_headers"
packed=("$packed_headers")

if [[ $1 == --pack ]]; then
  dataset=$(find_dataset) || die "Fashion-MNIST is not installed; run ./run setup, or use --pack-headers"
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
