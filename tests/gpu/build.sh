# shellcheck shell=bash
# Building the GPU check's programs on a machine that may be offline. Needs $root, common.sh and
# cuda.sh.

check_build=${root:?}/build/gpu-check
packed_headers=$root/build/headers
packed_datasets=$root/build/datasets

# Stops at once, and not minutes into the build, if something is missing.
require_build_tools() {
  local header
  has_program cmake || die "gpu-check needs cmake"
  has_program ninja || has_program make || die "gpu-check needs ninja or make"
  has_program "${CXX:-c++}" || die "gpu-check needs a C++ compiler"
  find_nvcc >/dev/null || die "nvcc was not found; install the CUDA toolkit, or set CUDA_HOME"
  for header in fmt/format.h nlohmann/json.hpp CLI/CLI.hpp doctest/doctest.h; do
    [[ -e $packed_headers/$header ]] || has_header "$header" ||
      die "$header is missing; run './run gpu-check --pack' on a machine that is set up, and copy its build/headers and build/datasets here"
  done
}

# Takes the architectures, and a word if the simulator is wanted too.
configure_programs() {
  local options listed
  listed=$(cuda_options "$1") || return
  mapfile -t options <<<"$listed"
  if [[ ! -f $check_build/CMakeCache.txt ]] && has_program ninja; then options+=(-G Ninja); fi
  cmake -S "$root" -B "$check_build" -DLOCKSTEP_BUILD_TESTS=ON -DLOCKSTEP_USE_MPI=OFF \
    "-DLOCKSTEP_BUILD_SIMULATOR=${2:-OFF}" "-DCMAKE_INCLUDE_PATH=$packed_headers" "${options[@]}"
}

build_programs() {
  configure_programs "$@" &&
    cmake --build "$check_build" --parallel "$(nproc)" --target gpu-check-programs ${2:+sim-programs}
}

# Prints the folders of the libraries in NVIDIA's wheels, each with a colon after it.
pip_library_folders() {
  python3 -c 'import glob, nvidia
for root in nvidia.__path__: print(*glob.glob(root + "/*/lib"), "", sep=":", end="")' 2>/dev/null || true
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

# Points the tests to Fashion-MNIST without its gzip, since the build may have no zlib.
unpack_dataset() {
  local folder file
  for folder in "$packed_datasets" "${user_datasets:?}" /usr/share/datasets; do
    [[ -d $folder/fashion-mnist ]] || continue
    export LOCKSTEP_TEST_FASHION_MNIST=${scratch:?}/fashion-mnist
    mkdir "$LOCKSTEP_TEST_FASHION_MNIST"
    for file in "$folder"/fashion-mnist/*ubyte*; do
      gzip -dcf "$file" >"$LOCKSTEP_TEST_FASHION_MNIST/$(basename "$file" .gz)"
    done
    return
  done
}
