# shellcheck shell=bash
# Builds the GPU check's programs on a machine that may be offline. The caller sets $root, and
# sources common.sh and cuda.sh.

check_build=${root:?}/build/gpu-check
packed_headers=$root/build/headers
packed_libraries=$packed_headers/lib
packed_datasets=$root/build/datasets
# Each is the NAME in CMake's variable LOCKSTEP_NAME_DIR, and a header in that folder.
required_headers=(fmt:fmt/format.h json:nlohmann/json.hpp cli11:CLI/CLI.hpp doctest:doctest/doctest.h
  date:date/date.h utf8proc:utf8proc.h zip:zip.h zlib:zlib.h)
# This matches the C and C++ runtime libraries. They are never packed, because a program must use
# those of the machine that it was compiled on.
# shellcheck disable=SC2034  # pack.sh and rehearse.sh use it.
runtime_libraries='/lib(c|m|dl|rt|pthread|gcc_s|stdc[+][+])[.]so'
# This asks for the older kind of run path, which also applies to the libraries that libzip loads.
packed_run_path=-Wl,--disable-new-dtags,-rpath,$packed_libraries

# Builds the tiny program $1 against the pack's libraries, and runs it. That fails on a machine with
# another kind of CPU, or with a C library that is too old for them.
try_packed_libraries() {
  printf '%s\n' '#include <utf8proc.h>' '#include <zip.h>' '#include <zlib.h>' \
    'int main() { return !utf8proc_version() || !zip_libzip_version() || !zlibVersion(); }' |
    "${CXX:-c++}" -x c++ - -I "$packed_headers" -L "$packed_libraries" "$packed_run_path" \
      -lutf8proc -lzip -lz -o "$1" && "$1"
}

# Checks the tools and the libraries first, so that the build does not fail only after minutes.
require_build_tools() {
  local pair header
  has_program cmake || die "gpu-check needs cmake"
  has_program ninja || has_program make || die "gpu-check needs ninja or make"
  has_program "${CXX:-c++}" || die "gpu-check needs a C++ compiler"
  find_nvcc >/dev/null || die "nvcc was not found; install the CUDA toolkit, or set CUDA_HOME"
  for pair in "${required_headers[@]}"; do
    header=${pair#*:}
    [[ -e $packed_headers/$header ]] || has_header "$header" ||
      die "$header is missing; run './run gpu-check --pack' on a machine that is set up, and copy its build/headers and build/datasets here"
  done
  [[ -d $packed_libraries ]] || return 0
  mkdir -p "$check_build"
  try_packed_libraries "$check_build/try-pack" ||
    die "the libraries in build/headers/lib do not work here; pack them again on the same kind of CPU after './run setup --user', whose libraries also suit an older C library"
}

# Takes the GPU architectures, and "yes" if the simulator should be built too.
configure_programs() {
  local options listed
  listed=$(cuda_options "$1") || return
  mapfile -t options <<<"$listed"
  if [[ ! -f $check_build/CMakeCache.txt ]] && has_program ninja; then options+=(-G Ninja); fi
  cmake -S "$root" -B "$check_build" -DLOCKSTEP_BUILD_TESTS=ON -DLOCKSTEP_USE_MPI=OFF \
    "-DLOCKSTEP_BUILD_SIMULATOR=${2:-OFF}" "-DCMAKE_INCLUDE_PATH=$packed_headers" \
    "-DCMAKE_LIBRARY_PATH=$packed_libraries" "-DCMAKE_EXE_LINKER_FLAGS=${LDFLAGS:-} \"$packed_run_path\"" \
    "${options[@]}"
}

build_programs() {
  configure_programs "$@" &&
    cmake --build "$check_build" --parallel "$(nproc)" --target gpu-check-programs ${2:+sim-programs}
}

# Prints the library folders of NVIDIA's pip packages, each followed by a colon.
pip_library_folders() {
  python3 -c 'import glob, nvidia
for root in nvidia.__path__: print(*glob.glob(root + "/*/lib"), "", sep=":", end="")' 2>/dev/null || true
}

# Lets programs that were built on another machine load their libraries here. It adds pip's NCCL,
# cuBLAS and cuDNN, and the packed libraries that this machine lacks. It leaves out the other packed
# ones, which would replace the system's own in Python and in every other program that the check runs.
export_library_path() {
  local file
  mkdir "${scratch:?}/lib"
  for file in "$packed_libraries"/*.so.*; do
    # The loader prints a warning if it cannot find a library to preload.
    if [[ -f $file && -n $(LD_PRELOAD=${file##*/} env true 2>&1) ]]; then ln -s "$file" "$scratch/lib"; fi
  done
  LD_LIBRARY_PATH=$(pip_library_folders)$scratch/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  export LD_LIBRARY_PATH
}

describe_machine() {
  local nvcc
  echo "$(nproc) cores, $(uname -srm)"
  if has_program nvidia-smi; then
    nvidia-smi --query-gpu=name,driver_version,memory.total,compute_mode --format=csv,noheader || true
  fi
  if nvcc=$(find_nvcc); then "$nvcc" --version | grep release || true; fi
  env | grep -E '^(NCCL|CUDA|LOCKSTEP)_' || true
}

# Tells the tests where Fashion-MNIST is, if it is in the pack or installed.
export_dataset() {
  local folder
  if folder=$(find_dataset "$packed_datasets"); then export LOCKSTEP_TEST_FASHION_MNIST=$folder; fi
}
