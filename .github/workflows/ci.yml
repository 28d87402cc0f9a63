# Prepares a hosted runner and calls .ci/run. Add checks to that script, and not to this file, so
# that anyone can run them at home.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 120

    # The steps run as root in a Debian 12 container. Its compiler and packages are the ones that
    # .ci/run is known to pass with. Root is needed because one test must become another user, and
    # CI fails if that test is skipped.
    container:
      image: debian:12
      # Tests make user, mount and network namespaces, which seccomp and AppArmor forbid in an
      # unprivileged container. --init reaps the processes that the failure tests leave orphaned.
      options: --privileged --init --shm-size 2g

    env:
      CCACHE_DIR: /var/cache/ccache
      CCACHE_MAXSIZE: 2G
      # Every run installs the compilers anew, so ccache must not identify them by their dates.
      CCACHE_COMPILERCHECK: content
      CUDA_HOME: /usr/local/cuda-13.0
      CUDNN_ROOT: /opt/cudnn/nvidia/cudnn
      NCCL_ROOT: /opt/nccl/nvidia/nccl

    steps:
      - name: Install the tools that Debian's image lacks
        run: |
          apt-get update
          apt-get install -y --no-install-recommends \
            bzip2 ca-certificates curl dpkg-dev file git make procps python3-pip zstd
          # The checkout belongs to the runner's user, and git would refuse to read it as root.
          git config --system --add safe.directory "$GITHUB_WORKSPACE"

      - name: Install nvcc, cuBLAS, cuDNN and NCCL
        working-directory: /tmp
        run: |
          curl -fsSLO https://developer.download.nvidia.com/compute/cuda/repos/debian12/x86_64/cuda-keyring_1.1-1_all.deb
          dpkg --install cuda-keyring_1.1-1_all.deb
          apt-get update
          apt-get install -y --no-install-recommends \
            cuda-nvcc-13-0 cuda-cudart-dev-13-0 libcublas-dev-13-0
          pip install --no-cache-dir --no-deps --target /opt/cudnn nvidia-cudnn-cu13==9.19.0.56
          pip install --no-cache-dir --target /opt/nccl nvidia-nccl-cu13==2.28.9

      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none

      - uses: actions/cache@v4
        with:
          path: ${{ env.CCACHE_DIR }}
          key: ccache-${{ github.sha }}
          restore-keys: ccache-

      - run: .ci/run
