#!/usr/bin/env bash
# Rehearses ./run gpu-check on the simulator, under the conditions of an offline machine. It runs in
# a copy of the checkout, in a network namespace with no route. The system's libraries are hidden, so
# the build must use the pack. NCCL, cuBLAS and cuDNN are found only where pip would put them.
#
# Usage: rehearse.sh BUILD_FOLDER REPORT_FOLDER   Builds in the copy, and runs each part in full.
#        rehearse.sh BUILD_FOLDER                 The quick form. It only configures in the copy,
#                                                 and runs a few cases of BUILD_FOLDER's programs.
set -euo pipefail
shopt -s nullglob
PATH=$PATH:/usr/sbin:/sbin

root=$(cd "$(dirname "$0")/../.." && pwd)
# shellcheck source=setup/common.sh
source "$root/setup/common.sh"
# shellcheck source=setup/cuda.sh
source "$root/setup/cuda.sh"

# Copies files into the folder $1. It makes hard links where it can, because they are quicker.
place() {
  mkdir -p "$1"
  cp -L --link -t "$1" "${@:2}" 2>/dev/null || cp -L --remove-destination -t "$1" "${@:2}"
}

# Whether the build in $build has found cuDNN.
uses_cudnn() {
  [[ -f $(cached "$build" LOCKSTEP_CUDNN_LIBRARY) && -d $(cached "$build" LOCKSTEP_CUDNN_INCLUDE_DIR) ]]
}

# Lays out the system's NCCL, cuBLAS and cuDNN as NVIDIA's pip packages do.
make_wheels() {
  local wheels=$work/site-packages/nvidia headers libraries
  place "$wheels/nccl/include" "$(cached "$build" LOCKSTEP_NCCL_INCLUDE_DIR)/nccl.h"
  place "$wheels/nccl/lib" "$(dirname "$(cached "$build" LOCKSTEP_NCCL_LIBRARY)")/libnccl.so.2"
  headers=$(cached "$build" LOCKSTEP_CUBLAS_INCLUDE_DIR) libraries=$(dirname "$(cached "$build" LOCKSTEP_CUBLAS_LIBRARY)")
  place "$wheels/cublas/include" "$headers"/cublas*.h
  place "$wheels/cublas/lib" "$libraries"/libcublas*.so.[0-9][0-9]
  if [[ -e $wheels/cublas/lib/libcublas.so.13 ]]; then mv "$wheels/cublas" "$wheels/cu13"; fi
  uses_cudnn || return 0
  place "$wheels/cudnn/include" "$(cached "$build" LOCKSTEP_CUDNN_INCLUDE_DIR)"/cudnn*.h
  place "$wheels/cudnn/lib" "$(cached "$build" LOCKSTEP_CUDNN_LIBRARY)"
}

# Prints the files and folders that an offline machine would not have.
files_to_hide() {
  local folder program variable
  for folder in /usr/include /usr/local/include "$(cached "$build" LOCKSTEP_NCCL_INCLUDE_DIR)" \
    "$(cached "$build" LOCKSTEP_CUBLAS_INCLUDE_DIR)"; do
    find "$(realpath "$folder")" -maxdepth 1 -regextype egrep \
      -regex '.*/(fmt|nlohmann|CLI|doctest|date|oneapi|(zlib|zconf|zip|zipconf|utf8proc)\.h|(nccl|cublas|cudnn)[^/]*)'
  done
  for folder in /usr/local/lib "$(dirname "$(cached "$build" LOCKSTEP_NCCL_LIBRARY)")" \
    "$(dirname "$(cached "$build" LOCKSTEP_CUBLAS_LIBRARY)")"; do
    find "$(realpath "$folder")" -maxdepth 1 -regextype egrep -regex '.*/lib(nccl|cublas|cudnn)[^/]*'
  done
  if uses_cudnn; then
    find "$(realpath "$(cached "$build" LOCKSTEP_CUDNN_INCLUDE_DIR)")" \
      "$(realpath "$(dirname "$(cached "$build" LOCKSTEP_CUDNN_LIBRARY)")")" -maxdepth 1 \
      '(' -name 'cudnn*.h' -o -name 'libcudnn*' ')'
  fi
  # The build can do without these libraries, so the pack leaves them out.
  find /usr/include -maxdepth 2 '(' -name jpeglib.h -o -name png.h -o -name pcre2.h ')'
  # libz.so.1 stays, because the compiler and CMake load it themselves.
  for variable in LOCKSTEP_zip_LIBRARY LOCKSTEP_utf8proc_LIBRARY ZLIB_LIBRARY_RELEASE; do
    find "$(realpath "$(dirname "$(cached "$build" "$variable")")")" -maxdepth 1 -regextype egrep \
      -regex '.*/lib((zip|utf8proc)\..*|z\.so|z\.a)'
  done
  for program in make gmake ccache mpirun mpicc git; do
    if has_program "$program"; then echo "$(realpath "$(dirname "$(command -v "$program")")")/$program"; fi
  done
  echo /usr/share/datasets
}

# Covers each top-level folder with an overlay that lacks those files. Only this mount namespace
# sees the overlays.
hide_files() {
  local file top
  mount -t tmpfs private "$work/layers"
  files_to_hide | sort -u | while read -r file; do
    mkdir -p "$work/layers/upper$(dirname "$file")"
    mknod "$work/layers/upper$file" c 0 0 # To an overlay, this device marks a deleted file.
  done
  for top in "$work"/layers/upper/*; do
    mount -t overlay hidden -o "lowerdir=$top:/${top##*/}" "/${top##*/}"
  done
  hash -r
}

rehearse_inside() {
  local part variable had_cudnn=''
  ip link set lo up
  if uses_cudnn; then had_cudnn=yes; fi
  hide_files
  [[ -z $(ip route) ]] || die "the namespace has a route"
  unset CMAKE_PREFIX_PATH CONDA_PREFIX NCCL_ROOT CUDNN_ROOT LOCKSTEP_DATASETS CUDA_VISIBLE_DEVICES
  export XDG_DATA_HOME=$work/nothing PYTHONPATH=$work/site-packages
  cd "$root"

  mv build/headers build/left-behind
  if ./run gpu-check --simulate 2>"$work/error"; then die "gpu-check ran without the headers"; fi
  grep -F "run './run gpu-check --pack'" "$work/error" || die "$(cat "$work/error")"
  mv build/left-behind build/headers

  # shellcheck source=tests/gpu/build.sh
  source tests/gpu/build.sh
  try_packed_libraries "$work/try-pack"
  # The libraries that cannot be hidden, such as libcrypto, must come from the pack all the same.
  if ldd "$work/try-pack" | grep '=>' | grep -vF "$packed_libraries/" | grep -vE "$runtime_libraries"; then
    die "the pack lacks those libraries"
  fi

  if [[ -n $reports ]]; then
    for part in correct ranks speed; do
      ./run gpu-check --simulate --minutes 30 "$part" "$reports/$part.txt"
    done
  else
    configure_programs 90 yes >"$work/configured"
    ./run gpu-check --simulate --programs "$build/bin/sim" --cases 1 "$work/report.txt" >"$work/printed" ||
      die "$(cat "$work/report.txt")"
    sed -n '/^=== Summary/,$p' "$work/report.txt" | sed 's/^/  /'
    grep -q '^passed: ranks: one all-reduce' "$work/report.txt" || die "no ranks ran"
    grep -q '^passed: main job: ' "$work/report.txt" || die "the packed data set was not used"
    grep -q '^passed: speed: kernels' "$work/report.txt" || die "no kernel was timed"
    grep -q '^passed: models: ' "$work/report.txt" || die "no model was compared with the CPU"
    grep -q '^| GPT-2 small' "$work/report.txt" || die "no model was timed"
    grep -q "^cuDNN: ${had_cudnn:+9}" "$work/report.txt" || die "the report does not give cuDNN's version"
  fi
  build=$root/build/gpu-check
  [[ $(cached "$build" LOCKSTEP_NCCL_LIBRARY) == "$work"/site-packages/* ]] || die "NCCL is not the wheel's"
  [[ $(cached "$build" LOCKSTEP_CUBLAS_LIBRARY) == "$work"/site-packages/* ]] || die "cuBLAS is not the wheel's"
  [[ -z $had_cudnn || $(cached "$build" LOCKSTEP_CUDNN_LIBRARY) == "$work"/site-packages/* ]] ||
    die "cuDNN is not the wheel's"
  for variable in LOCKSTEP_{fmt,date}_DIR LOCKSTEP_{zip,utf8proc}_{DIR,LIBRARY} ZLIB_{INCLUDE_DIR,LIBRARY_RELEASE}; do
    [[ $(cached "$build" "$variable") == "$packed_headers"* ]] || die "$variable is not in the pack"
  done
}

if [[ ${1:-} == --inside ]]; then
  work=$2 build=$3 reports=$4
  rehearse_inside
  exit
fi

[[ -f ${1:-}/CMakeCache.txt ]] || die "Usage: $0 BUILD_FOLDER [REPORT_FOLDER]"
build=$(realpath "$1")
reports=${2:+$(realpath -m "$2")}
isolated=(unshare --map-root-user --net --mount)
((EUID != 0)) || isolated=(unshare --net --mount)
if ! has_program ip || ! has_program git || ! has_dataset || ! "${isolated[@]}" true; then
  echo "SKIPPED: the rehearsal, which needs ip, git, Fashion-MNIST and the right to make namespaces"
  exit 77
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/checkout" "$work/layers"
git -C "$root" ls-files -z --cached --others --exclude-standard |
  tar -C "$root" --null --ignore-failed-read -T - -c | tar -C "$work/checkout" -x
"$work/checkout/tests/gpu/pack.sh" --pack "$build/CMakeCache.txt"
(($(du -sb "$work/checkout/build" | cut -f 1) < 45000000)) || die "the pack has 45 MB or more"
make_wheels
"${isolated[@]}" "$work/checkout/tests/gpu/rehearse.sh" --inside "$work" "$build" "$reports"
