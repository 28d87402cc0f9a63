# shellcheck shell=bash
# The conda-forge environment of `./run setup --user`. Needs $root and common.sh.

conda_prefix=${root:?}/build/conda
# A copy of the file that the environment was made from. Written last, so it also means "whole".
conda_stamp=$conda_prefix/lockstep-environment.yml

create_conda_environment() {
  local file=$root/setup/environment.yml tool
  if cmp -s "$file" "$conda_stamp"; then
    say "the environment in $conda_prefix is up to date"
    return
  fi
  for tool in "${MAMBA_EXE:-micromamba}" mamba "${CONDA_EXE:-conda}" ''; do
    if [[ -z $tool ]] || has_program "$tool"; then break; fi
  done
  [[ -n $tool ]] ||
    die "setup --user needs micromamba, mamba or conda; micromamba is one file and needs no root"

  say "installing from conda-forge into $conda_prefix: $(sed -n '/^dependencies/,$s/^  - //p' "$file" | xargs)"
  rm -rf "$conda_prefix" "$root/build/conda-release"
  CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
    "$tool" env create --quiet --prefix "$conda_prefix" --file "$file" >&2 ||
    die "$tool could not make the environment"
  cp "$file" "$conda_stamp"
}

# Fails if there is no such environment.
use_conda_environment() {
  [[ -f $conda_stamp ]] || return
  export PATH=$conda_prefix/bin:$PATH CXX=$conda_prefix/bin/c++ CMAKE_PREFIX_PATH=$conda_prefix
}
