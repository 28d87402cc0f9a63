#!/usr/bin/env bash
# Fuzzes the file readers with libFuzzer, under AddressSanitizer and UndefinedBehaviorSanitizer.
# Usage: run.sh [SECONDS_EACH [NAME...]], where tests/fuzz/NAME_fuzz.cpp is a target.
#
# Only the readers are compiled here; the rest comes from the library in build/release. A target's
# reader is data/NAME*.cpp, unless it has a line "// Sources: PATTERN...".
set -euo pipefail
shopt -s nullglob
cd "$(dirname "$0")/../.."

seconds=${1:-60}
names=("${@:2}")
if ((${#names[@]} == 0)); then
  for target in tests/fuzz/*_fuzz.cpp; do names+=("$(basename "$target" _fuzz.cpp)"); done
fi

die() {
  echo "$1" >&2
  exit 2
}
[[ $seconds =~ ^[1-9][0-9]*$ ]] || die "Usage: $0 [SECONDS_EACH [NAME...]]"
command -v clang++-19 >/dev/null || die "Fuzzing needs clang-19 and libclang-rt-19-dev."
library=build/release
[[ -f $library/liblockstep.a ]] || die "Fuzzing needs the library: ./run build"
cmake --build "$library" --target lockstep >/dev/null
cached() { sed -n "/NOTFOUND/d; s/^$1:[A-Z]*=//p" "$library/CMakeCache.txt"; }

out=build/fuzz
compiler=(clang++-19)
if command -v ccache >/dev/null; then compiler=(ccache clang++-19); fi
# The library's -fwrapv is left out, so that a size that overflows is a finding.
flags=(-std=c++20 -O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS -fprofile-instr-generate
  "-fsanitize=address,undefined" -fno-sanitize-recover=all -Wno-deprecated-declarations)
includes=(-I "$library/include"
  -idirafter "$(cached LOCKSTEP_fmt_DIR)" -idirafter "$(cached LOCKSTEP_json_DIR)")
mapfile -t libraries < <(cached '\(LOCKSTEP_ONEDNN_LIBRARY\|CUDA_cudart_static_LIBRARY\)' &&
  cached OpenMP_gomp_LIBRARY)
shared=(data/io/byte_source.cpp data/io/gzip_zlib.cpp data/io/stored_type.cpp core/os/file.cpp)

build() {
  local name=$1 source objects=()
  # The allocator shows AddressSanitizer where tensors end when it sees GCC's macro.
  for source in "tests/fuzz/${name}_fuzz.cpp" core/allocator.cpp "${sources[@]}"; do
    objects+=("$out/objects/${source//\//-}.o")
    "${compiler[@]}" "${flags[@]}" "${includes[@]}" -fsanitize=fuzzer-no-link -fcoverage-mapping \
      -D__SANITIZE_ADDRESS__ -c "$source" -o "${objects[-1]}"
  done
  clang++-19 "${flags[@]}" -fsanitize=fuzzer "${objects[@]}" "$library/liblockstep.a" \
    "${libraries[@]}" -lz -o "$out/$name/fuzz"
}

report_coverage() {
  local folder=$out/$1
  if ! command -v llvm-cov-19 >/dev/null; then
    echo "SKIPPED: line coverage, which needs llvm-19"
    return
  fi
  llvm-profdata-19 merge "$folder/raw-profile" -o "$folder/profile"
  llvm-cov-19 report "$folder/fuzz" -instr-profile "$folder/profile" "${sources[@]}" |
    awk '$1 ~ /\.cpp$/ { printf "  %-24s %d of %d lines\n", $1, $8 - $9, $8 }'
}

status=0
for name in "${names[@]}"; do
  [[ -f tests/fuzz/${name}_fuzz.cpp ]] || die "There is no tests/fuzz/${name}_fuzz.cpp."
  patterns=$(sed -n 's|^// Sources: ||p' "tests/fuzz/${name}_fuzz.cpp")
  # shellcheck disable=SC2086  # The patterns are to be expanded.
  mapfile -t sources < <(printf '%s\n' ${patterns:-data/$name*.cpp} "${shared[@]}" | sort -u)
  folder=$out/$name
  mkdir -p "$out/objects" "$folder/corpus"
  build "$name"

  inputs=("$folder/corpus")
  if [[ -d tests/fuzz/seeds/$name ]]; then inputs+=("tests/fuzz/seeds/$name"); fi
  # An input this short can fill 34 MB of tensor at most, so more is a header that was believed.
  TIMEFORMAT="$name: %U s user, %S s system"
  if time LLVM_PROFILE_FILE=$folder/raw-profile nice "$folder/fuzz" -max_total_time="$seconds" \
    -max_len=4096 -malloc_limit_mb=64 -timeout=10 -artifact_prefix="$folder/" "${inputs[@]}" \
    2>"$folder/log"; then
    grep -E '^#[0-9]+\s+DONE' "$folder/log"
    report_coverage "$name"
  else
    tail -n 60 "$folder/log"
    status=1
  fi
done
exit "$status"
