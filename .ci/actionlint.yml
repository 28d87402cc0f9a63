# The environment from which .ci/lint takes actionlint. It is separate from environment.yml, so that
# linting does not have to install PyTorch.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - actionlint=1.7
