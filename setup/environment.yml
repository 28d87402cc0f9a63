# `./run setup --user` installs these packages into build/conda.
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
  - libzip
  - libjpeg-turbo
  - libpng
  - pcre2
  - ucx
  - libsodium
  - libutf8proc
  - howardhinnant_date
  - fmt
  - nlohmann_json
  - cli11
  - doctest
  - dlpack
  - eigen
  - curl
