# shellcheck shell=bash
# Creates and activates conda-forge environments, such as that of `./run setup --user`. The caller
# sets $root and sources common.sh.

conda_prefix=${root:?}/build/conda
# Each environment keeps a copy of the file that it was made from, under this name. The copy is
# written last, so it also shows that the environment is complete.
conda_stamp=lockstep-environment.yml

# Creates the environment that the file $1 describes in the folder $2, unless it is up to date.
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

# Activates the environment of `./run setup --user`, or fails if there is none.
use_conda_environment() {
  [[ -f $conda_prefix/$conda_stamp ]] || return
  cmp -s "$root/setup/environment.yml" "$conda_prefix/$conda_stamp" ||
    die "the environment in build/conda is out of date; run ./run setup --user again"
  activate_environment "$conda_prefix"
}
