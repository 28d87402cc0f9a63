# shellcheck shell=bash
# Finds nvcc and this machine's GPUs. The caller sources common.sh.

# Prints the path of nvcc, or fails.
find_nvcc() {
  local candidate
  for candidate in "${CUDACXX:-nvcc}" "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc"; do
    command -v "$candidate" && return
  done
}

# Prints the architectures of this machine's GPUs, such as 80,90, or nothing.
gpu_architectures() {
  local listing
  has_program nvidia-smi || return 0
  if ! listing=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>&1); then
    say "WARNING: no GPU can be used, since nvidia-smi says: ${listing%%$'\n'*}"
    return
  fi
  tr -d '. ' <<<"$listing" | sort -un | paste -sd, -
}

# Prints the CMake options that build for the architectures in $1, one option on each line.
cuda_options() {
  local nvcc
  [[ $1 =~ ^[0-9]+[af]?(,[0-9]+[af]?)*$ ]] || die "'$1' is not a list of architectures, such as 80,90"
  nvcc=$(find_nvcc) || die "nvcc was not found; install the CUDA toolkit, or set CUDA_HOME"
  printf '%s\n' -DLOCKSTEP_USE_CUDA=ON "-DCMAKE_CUDA_COMPILER=$nvcc" "-DCMAKE_CUDA_ARCHITECTURES=${1//,/;}"
}

# Prints this machine's GPU architectures if the build in the folder $1 lacks any of them. It prints
# nothing otherwise, so a build for several architectures, made on a cluster's login node, is kept.
architectures_to_build() {
  local present built='' each
  present=$(gpu_architectures)
  [[ -n $present ]] || return 0
  if ! find_nvcc >/dev/null && ! grep -qsx 'LOCKSTEP_USE_CUDA:BOOL=ON' "$1/CMakeCache.txt"; then
    say "WARNING: there is a GPU but no nvcc, so training is on the CPU; install the CUDA toolkit"
    return
  fi
  if grep -qsx 'LOCKSTEP_USE_CUDA:BOOL=ON' "$1/CMakeCache.txt"; then
    built=$(cached "$1" CMAKE_CUDA_ARCHITECTURES)
  fi
  for each in ${present//,/ }; do
    if [[ ! ";$built;" =~ \;${each}[af]?\; ]]; then
      echo "$present"
      return
    fi
  done
}
