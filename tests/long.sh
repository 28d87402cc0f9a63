#!/usr/bin/env bash
# Implements ./run test --long [CHECK...], the checks that are too slow to run for every change.
# It needs the CUDA toolkit with NCCL, and micromamba, mamba or conda.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
cd "$root"
# shellcheck source=setup/packages.sh
source setup/packages.sh
# shellcheck source=setup/conda.sh
source setup/conda.sh
# shellcheck source=setup/cuda.sh
source setup/cuda.sh

# Configures a build. Takes the name of its folder under build/long, and options for CMake.
configure() {
  folder=build/long/$1
  cmake -S . -B "$folder" -G Ninja -DLOCKSTEP_BUILD_TESTS=ON "${@:2}" >/dev/null
}
build() { cmake --build "$folder" --parallel "$(nproc)" "$@" -- --quiet; }

# Compiles each source by itself, which reveals any missing #include that a unity build hides.
check_separate() {
  configure separate -DLOCKSTEP_UNITY_BUILD=OFF -DLOCKSTEP_WARNINGS_AS_ERRORS=ON \
    -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG=-O0 -DLOCKSTEP_BUILD_SIMULATOR=ON \
    "-DCUDAToolkit_ROOT=$(dirname "$(find_nvcc)")/.."
  build
}

# Builds and tests with conda-forge's newest GCC and oneDNN 3.
check_conda() (
  create_environment setup/environment.yml "$user_cache/long-conda"
  activate_environment "$user_cache/long-conda"
  configure conda -DLOCKSTEP_USE_MPI=OFF
  build
  ctest --test-dir "$folder" --output-on-failure --no-tests=error --parallel "$(nproc)" -E package
)

# Builds with the oldest supported CUDA, whose nvcc accepts no GCC newer than 12.
check_cuda-12() {
  local toolkit=$user_cache/long-cuda-12
  require_packages cuda-12
  create_environment tests/cuda-12.yml "$toolkit"
  configure cuda-12 -DLOCKSTEP_USE_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES=90 \
    "-DCMAKE_CUDA_COMPILER=$toolkit/bin/nvcc" -DCMAKE_CUDA_HOST_COMPILER=g++-12
  grep "^LOCKSTEP_CUBLAS_LIBRARY:FILEPATH=$toolkit/" "$folder/CMakeCache.txt"
  build --target gpu-check-programs
  "$folder/bin/lockstep-mlp" --data generated --max-steps 5
}

# Builds and tests with Clang.
check_clang() {
  configure clang -DCMAKE_CXX_COMPILER=clang++-19 -DLOCKSTEP_WARNINGS_AS_ERRORS=ON
  build
  ctest --test-dir "$folder" --output-on-failure --no-tests=error --parallel "$(nproc)" \
    --timeout 600 -E '^(package-fetched|processes)$'
  # Debian's oneDNN loads GCC's OpenMP, which binds the process before Clang's can count the cores.
  "$folder/bin/test-processes" "--test-case-exclude=OpenMP's binding*"
}

# Unpacks Debian's arm64 packages of the required libraries into the folder $1. apt gets lists of
# its own there, so that the system's stay as they are.
fetch_arm64_libraries() (
  mkdir -p "$1/lists/partial"
  cd "$1"
  local package apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o "Dir::State::Lists=$1/lists" -o "Dir::Cache=$1" -o Dir::State::Status=/dev/null
    -o Debug::NoLocking=true -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update
  "${apt[@]}" install --yes --download-only --no-install-recommends libzip-dev libutf8proc-dev
  # The cross-compiler brings its own C library.
  for package in archives/*.deb; do
    [[ $package == archives/libc6* ]] || dpkg-deb --extract "$package" .
  done
)

# Cross-compiles for arm64, and runs the suites that start no other program under qemu.
check_arm64() {
  local libraries=$user_cache/long-arm64 suite
  require_packages arm64
  [[ -d $libraries/usr ]] || fetch_arm64_libraries "$libraries"
  local search=$libraries/usr/lib/aarch64-linux-gnu:$libraries/lib/aarch64-linux-gnu
  configure arm64 -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
    -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ "-DCMAKE_PREFIX_PATH=$libraries/usr" \
    "-DCMAKE_EXE_LINKER_FLAGS=-Wl,-rpath-link,$search" -DLOCKSTEP_WARNINGS_AS_ERRORS=ON \
    -DLOCKSTEP_USE_MPI=OFF -DLOCKSTEP_USE_ONEDNN=OFF -DLOCKSTEP_USE_PICTURES=OFF
  for suite in core autograd numbers nn optim data second-order distributed; do
    build --target "test-$suite"
    qemu-aarch64 -L /usr/aarch64-linux-gnu -E "LD_LIBRARY_PATH=$search" "$folder/bin/test-$suite"
  done
}

check_rehearsal() {
  local cuda
  mapfile -t cuda < <(cuda_options 90)
  configure rehearsal "${cuda[@]}"
  tests/gpu/rehearse.sh "$folder" "$folder/reports"
}

check_soak() {
  configure soak
  build --target lockstep-mlp
  python3 -B bench/soak.py "$folder/bin/lockstep-mlp"
}

# Kills ranks and hosts. It needs torchrun, which CI's environment has.
check_hosts() {
  create_environment .ci/environment.yml "$user_cache/ci-tools"
  configure soak
  build --target lockstep-mlp rank-scenarios
  python3 -B bench/soak_hosts.py "$folder/bin" "$user_cache/ci-tools/bin/torchrun"
}

# Trains the default CNN on Fashion-MNIST.
check_accuracy() {
  configure accuracy
  build --target lockstep-cnn
  "$folder/bin/lockstep-cnn" --metrics "$folder/metrics.jsonl"
  tail -n 1 "$folder/metrics.jsonl" |
    python3 -c 'import json, sys; sys.exit(json.load(sys.stdin)["test_accuracy"] < 0.916)' ||
    die "the CNN's accuracy is below 91.6%"
}

# Fetches the published models that $LOCKSTEP_WEIGHTS lacks, and runs the tests that use them.
check_weights() (
  local tools=$user_cache/long-hub
  export LOCKSTEP_WEIGHTS=${LOCKSTEP_WEIGHTS:-$user_cache/weights}
  fetch() {
    local target=$LOCKSTEP_WEIGHTS/${1#*/} file
    for file in "${@:2}"; do
      [[ ! -f $target/$file ]] || continue
      if [[ ! -x $tools/bin/hf ]]; then
        python3 -m venv --clear "$tools"
        "$tools/bin/pip" install --quiet --disable-pip-version-check huggingface_hub
      fi
      "$tools/bin/hf" download "$1" "$file" --local-dir "$target" >/dev/null
    done
  }
  fetch distilbert/distilgpt2 config.json model.safetensors tokenizer.json
  fetch timm/resnet18.a1_in1k config.json model.safetensors
  configure weights
  for suite in gpt cnn; do
    build --target "test-$suite"
    "$folder/bin/test-$suite" | tee "$folder/$suite.log"
    if grep -q '^SKIPPED: ' "$folder/$suite.log"; then die "test-$suite has skipped a case"; fi
  done
)

# Compares convolution, pooling and attention with PyTorch, in the Python of ./run bench.
check_shapes() {
  local python
  configure shapes -DLOCKSTEP_BUILD_SIMULATOR=ON "-DCUDAToolkit_ROOT=$(dirname "$(find_nvcc)")/.."
  build --target random-shapes random-shapes-simulated
  python=$(PYTHONPATH=bench/compare python3 -B -c 'import peers; print(peers.install())')
  "$python" -B tests/reference/random_shapes.py "$folder/bin/random-shapes"
  # oneDNN has other code for a CPU that lacks AVX-512.
  ONEDNN_MAX_CPU_ISA=AVX2 "$python" -B tests/reference/random_shapes.py "$folder/bin/random-shapes" \
    --seed 1
  LOCKSTEP_SIM_GPUS=1 "$python" -B tests/reference/random_shapes.py \
    "$folder/bin/random-shapes-simulated" --device cuda --cases 300
}

# Grades typical wrong answers to the exercises, and other right ones.
check_exercises() {
  configure exercises
  build --target grader
  python3 -B tests/examples/exercises/variants.py "$folder/bin/grader"
}

known=(separate conda clang arm64 cuda-12 rehearsal soak hosts accuracy weights shapes exercises)
checks=("$@")
((${#checks[@]} > 0)) || checks=("${known[@]}")
for check in "${checks[@]}"; do
  [[ " ${known[*]} " == *" $check "* ]] || die "'$check' is not one of the long checks: ${known[*]}"
done
find_nvcc >/dev/null || die "the long checks need nvcc"
require_packages build data test sim mpi lint
for check in "${checks[@]}"; do
  stage "$check"
  "check_$check"
done
stage "All passed"
