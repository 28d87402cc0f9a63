# What CI takes from conda-forge: the real torchrun, and oneDNN 3's headers for clang-tidy.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch-cpu=2.13
  - numpy
  - onednn>=3
