# What `./run setup --user` installs, into build/conda.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cxx-compiler
  - cmake>=3.22
  - ninja
  - ccache
  - onednn>=3=omp*
  - zlib
  - fmt
  - nlohmann_json
  - cli11
  - doctest
  - curl
