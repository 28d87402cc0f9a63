#!/usr/bin/env bash
# Fuzzes the file readers and the rendezvous with libFuzzer, under AddressSanitizer and UndefinedBehaviorSanitizer.
#
# Usage: run.sh [SECONDS_EACH [NAME...]]   Fuzzes each tests/fuzz/NAME_fuzz.cpp, or all of them.
#        run.sh --brief [NAME...]          The form for CI. It replays the seeds, and then tries a
#                                          fixed number of inputs with a fixed random seed.
#
# Only the readers are compiled with the sanitizers. The rest comes from build/release.
set -euo pipefail
shopt -s nullglob
cd "$(dirname "$0")/../.."
# shellcheck source=setup/common.sh
source setup/common.sh

mode=${1:-60}
[[ $mode =~ ^(--brief|[1-9][0-9]*)$ ]] || die "Usage: $0 [--brief | SECONDS_EACH] [NAME...]"
names=("${@:2}")
if ((${#names[@]} == 0)); then
  for target in tests/fuzz/*_fuzz.cpp; do names+=("$(basename "$target" _fuzz.cpp)"); done
fi
((${#names[@]} > 0)) || die "tests/fuzz has no targets"
for name in "${names[@]}"; do
  [[ -f tests/fuzz/${name}_fuzz.cpp ]] || die "there is no tests/fuzz/${name}_fuzz.cpp"
  seeds=("tests/fuzz/seeds/$name"/*)
  ((${#seeds[@]} > 0)) || die "the target $name has no seeds in tests/fuzz/seeds/$name"
done

has_program clang++-19 || die "fuzzing needs clang-19 and libclang-rt-19-dev"
build=build/release
[[ -f $build/liblockstep.a ]] || die "fuzzing needs the library: ./run build"
cmake --build "$build" --target lockstep >/dev/null

compiler=(clang++-19)
if has_program ccache; then compiler=(ccache clang++-19); fi
# The library's -fwrapv is left out, so that a size that overflows is a finding.
flags=(-std=c++20 -O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS "-fsanitize=address,undefined"
  -fno-sanitize-recover=all -Wno-deprecated-declarations)
if [[ $mode == --brief ]]; then
  out=build/fuzz/brief
  limits=(-runs=5000 -seed=1)
  rm -rf "$out"
else
  out=build/fuzz
  limits=("-max_total_time=$mode")
  flags+=(-fprofile-instr-generate -fcoverage-mapping)
fi
includes=(-I "$build/include")
for library in fmt json zip zlib jpeg png; do includes+=(-idirafter "$(cached "$build" "LOCKSTEP_${library}_DIR")"); done
mapfile -t libraries < <(for variable in LOCKSTEP_ONEDNN_LIBRARY LOCKSTEP_zip_LIBRARY \
  LOCKSTEP_jpeg_LIBRARY LOCKSTEP_png_LIBRARY ZLIB_LIBRARY_RELEASE OpenMP_gomp_LIBRARY; do
  cached "$build" "$variable"
done)

# Takes the name of an object file, and its source.
compile() {
  # GCC's macro makes the allocator tell AddressSanitizer where each tensor ends.
  "${compiler[@]}" "${flags[@]}" "${includes[@]}" -fsanitize=fuzzer-no-link -D__SANITIZE_ADDRESS__ \
    -c "$2" -o "$out/$1.o"
}

# Compiles the readers as one unity file, which all the targets share. With the CUDA stub in it, the
# linker takes nothing from the library that needs CUDA, NCCL or MPI.
compile_readers() {
  printf '#include <lockstep/%s>\n' data/io/*.cpp data/images/{image,jpeg,png}.cpp \
    distributed/rendezvous/{connection,protocol,server}.cpp distributed/job/fields.cpp \
    core/os/{file,tcp}.cpp core/allocator.cpp core/cuda/no_cuda.cpp >"$out/readers.cpp"
  compile readers "$out/readers.cpp"
}

report_coverage() {
  local folder=$1
  if ! has_program llvm-cov-19; then
    echo "SKIPPED: line coverage, which needs llvm-19"
    return
  fi
  llvm-profdata-19 merge "$folder/raw-profile" -o "$folder/profile"
  llvm-cov-19 report "$folder/fuzz" -instr-profile "$folder/profile" |
    awk '$1 ~ /(data\/(io|images)|distributed)\/.*\.cpp$/ && $8 > $9 { sub(/.*\//, "", $1); printf "  %-24s %d of %d lines\n", $1, $8 - $9, $8 }'
}

mkdir -p "$out"
compile_readers &
readers_job=$!
for name in "${names[@]}"; do compile "$name" "tests/fuzz/${name}_fuzz.cpp"; done
wait "$readers_job"

status=0
for name in "${names[@]}"; do
  folder=$out/$name
  mkdir -p "$folder/corpus"
  # The library defines the readers too. The linker keeps the first definition, which is ours.
  clang++-19 "${flags[@]}" -fsanitize=fuzzer -Wl,--allow-multiple-definition "$out/$name.o" \
    "$out/readers.o" "$build/liblockstep.a" "${libraries[@]}" -o "$folder/fuzz"
  # An input of 4096 bytes can fill at most 34 MB of tensor. A larger allocation therefore means
  # that a reader has trusted a false size in a header.
  if LLVM_PROFILE_FILE=$folder/raw-profile nice "$folder/fuzz" "${limits[@]}" -max_len=4096 \
    -malloc_limit_mb=64 -timeout=30 -artifact_prefix="$folder/" "$folder/corpus" \
    "tests/fuzz/seeds/$name" 2>"$folder/log"; then
    echo "$name: $(grep -E '^#[0-9]+\s+DONE' "$folder/log")"
    [[ $mode == --brief ]] || report_coverage "$folder"
  else
    tail -n 60 "$folder/log"
    echo "$name: FAILED; the input and the log are in $folder"
    status=1
  fi
done
exit "$status"
