# shellcheck shell=bash
# conda-forge environments, such as that of `./run setup --user`. Needs $root and common.sh.

conda_prefix=${root:?}/build/conda
# A copy of the file that an environment was made from. Written last, so it also means "whole".
conda_stamp=lockstep-environment.yml

# Makes the environment of the file $1 in the folder $2, unless it is there already.
create_environment() {
  local file=$1 prefix=$2 tool
  if cmp -s "$file" "$prefix/$conda_stamp"; then
    say "the environment in $prefix is up to date"
    return
  fi
  for tool in "${MAMBA_EXE:-micromamba}" mamba "${CONDA_EXE:-conda}" ''; do
    if [[ -z $tool ]] || has_program "$tool"; then break; fi
  done
  [[ -n $tool ]] || die "this needs micromamba, mamba or conda; micromamba is one file and needs no root"

  say "installing from conda-forge into $prefix: $(sed -n '/^dependencies/,$s/^  - //p' "$file" | xargs)"
  rm -rf "$prefix"
  CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
    "$tool" env create --quiet --prefix "$prefix" --file "$file" >&2 ||
    die "$tool could not make the environment"
  cp "$file" "$prefix/$conda_stamp"
}

activate_environment() { export PATH=$1/bin:$PATH CXX=$1/bin/c++ CMAKE_PREFIX_PATH=$1; }

create_conda_environment() {
  local file=$root/setup/environment.yml
  cmp -s "$file" "$conda_prefix/$conda_stamp" || rm -rf "$root/build/conda-release"
  create_environment "$file" "$conda_prefix"
}

# Fails if there is no such environment.
use_conda_environment() { [[ -f $conda_prefix/$conda_stamp ]] && activate_environment "$conda_prefix"; }
