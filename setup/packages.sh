# shellcheck shell=bash
# Finds out which system packages are missing, and installs them with apt. The caller sets $root.

# shellcheck source=setup/common.sh
source "${root:?}/setup/common.sh"

# This file lists the optional packages that could not be installed, so that later runs do not try
# them again.
declined_file=$root/build/declined-packages
installed_something=

# Each row gives a purpose, a Debian package, whether the package is needed or optional, and a
# command that detects it. The commands look for files, so a copy from outside apt counts too.
package_table() {
  cat <<'END'
build g++                   needed   has_compiler
build cmake                 needed   has_program cmake
build ninja-build           needed   has_program ninja
build libfmt-dev            needed   has_header fmt/format.h
build nlohmann-json3-dev    needed   has_header nlohmann/json.hpp
build libcli11-dev          needed   has_header CLI/CLI.hpp
build libzip-dev            needed   has_header zip.h
build zlib1g-dev            needed   has_header zlib.h
build libutf8proc-dev       needed   has_header utf8proc.h
build libhowardhinnant-date-dev needed has_header date/date.h
build libdnnl-dev           optional has_header oneapi/dnnl/dnnl.h
build libjpeg-dev           optional has_header jpeglib.h
build libpng-dev            optional has_header png.h
build libpcre2-dev          optional has_header pcre2.h
build libprotozero-dev      optional has_header protozero/pbf_writer.hpp
build libucx-dev            optional has_header ucp/api/ucp.h
build libsodium-dev         optional has_header sodium.h
build ccache                optional has_program ccache
data  dataset-fashion-mnist optional has_dataset_or_own_folder
test  doctest-dev           needed   has_header doctest/doctest.h
test  libdlpack-dev         optional has_header dlpack/dlpack.h
test  libeigen3-dev         optional has_header eigen3/Eigen/Core
test  pkgconf               optional has_program pkg-config
test  curl                  needed   has_program curl
sim   libboost-context-dev  needed   has_header boost/context/fiber.hpp
bench python3-venv          needed   has_python_venv
bench libopenmpi-dev        optional has_program mpicc
bench openmpi-bin           optional has_program mpirun
bench iproute2              optional has_program ip
mpi   libopenmpi-dev        needed   has_program mpicc
mpi   openmpi-bin           needed   has_program mpirun
mpi   iproute2              needed   has_program ip
cuda-12 g++-12              needed   has_program g++-12
arm64 g++-aarch64-linux-gnu needed   has_program aarch64-linux-gnu-g++
arm64 qemu-user             needed   has_program qemu-aarch64
docs  doxygen               needed   has_program doxygen
docs  python3               needed   has_program python3
fuzz  clang-19              needed   has_program clang++-19
fuzz  libclang-rt-19-dev    needed   has_file /usr/lib/llvm-19/lib/clang/19/include/fuzzer/FuzzedDataProvider.h
lint  git                   needed   has_program git
lint  clang-format-19       needed   has_program clang-format-19
lint  clang-tidy-19         needed   has_program clang-tidy-19
lint  libomp-19-dev         needed   has_file /usr/lib/llvm-19/lib/clang/19/include/omp.h
lint  shellcheck            needed   has_program shellcheck
lint  python3-venv          needed   has_python_venv
END
}

has_compiler() { has_program "${CXX:-c++}"; }
has_file() { [[ -e $1 ]]; }
has_python_venv() { python3 -c 'import ensurepip' 2>/dev/null; }
has_dataset_or_own_folder() { [[ -n ${LOCKSTEP_DATASETS:-} ]] || has_dataset; }

# Prints the missing packages of one need ("needed" or "optional") for the given purposes.
missing_packages() {
  local wanted_need=$1 purpose package need check argument
  shift
  package_table | while read -r purpose package need check argument; do
    [[ $need == "$wanted_need" && " $* " == *" $purpose "* ]] || continue
    if [[ $need == optional ]] && grep -qsxF "$package" "$declined_file"; then continue; fi
    "$check" "$argument" || echo "$package"
  done
}

apt_install() {
  local as_root=() available=() package
  has_program apt-get || return
  if (($(id -u) != 0)); then
    has_program sudo || return
    as_root=(sudo)
  fi
  say "installing with ${as_root[*]:+sudo }apt-get: $*"
  # Ignore a failed update. One stale source is enough to fail it, and the others may still work.
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get update -qq >&2 || true
  for package in "$@"; do
    if apt-cache show "$package" >/dev/null 2>&1; then available+=("$package"); fi
  done
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${available[@]}" >/dev/null
}

# Installs the missing packages for the given purposes, and exits if a needed one is still missing.
require_packages() {
  local needed optional
  mapfile -t needed < <(missing_packages needed "$@")
  mapfile -t optional < <(missing_packages optional "$@")
  ((${#needed[@]} + ${#optional[@]} > 0)) || return 0

  # shellcheck disable=SC2034  # ./run configures again after an installation.
  if apt_install "${needed[@]}" "${optional[@]}"; then installed_something=yes; fi

  mapfile -t needed < <(missing_packages needed "$@")
  mapfile -t optional < <(missing_packages optional "$@")
  if ((${#needed[@]} > 0)); then
    die "could not install ${needed[*]}; without apt or the right to use it, try ./run setup --user"
  fi
  if ((${#optional[@]} > 0)); then
    say "going on without ${optional[*]}; ./run setup tries again, and ./run setup --user needs no root"
    mkdir -p "$root/build"
    printf '%s\n' "${optional[@]}" >>"$declined_file"
  fi
}
