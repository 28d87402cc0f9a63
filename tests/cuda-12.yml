# `./run test --long` builds with these packages, which are the oldest CUDA that Lockstep supports.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-nvcc=12.0
  - cuda-cudart-dev=12.0
  - cuda-cudart-static=12.0
  - libcublas-dev=12.0
