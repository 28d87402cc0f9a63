# shellcheck shell=bash
# Lists the steps of the GPU check's three parts, the most important first. A step that fails does
# not stop the next. The caller sources steps.sh, and sets $root, $programs and $simulate.

# Runs test-gpu as a step. Takes the step's name, the number of ranks, and doctest's filters.
shared_tests() {
  cases_step "$1" env LOCKSTEP_TEST_DEVICE=cuda LOCKSTEP_SHARE_GPU=1 "LOCKSTEP_RANKS=$2" \
    LOCKSTEP_TIMEOUT=$((${seconds_for_case:?} - 10)) "${programs:?}/test-gpu" "${@:3}" || true
}

# Runs cases of jobs_test.cpp as a step. Takes the step's name, and a pattern for the cases' names.
# Each case starts several jobs, so it gets more time.
job_tests() {
  seconds_for_case=180 cases_step "$1" "$programs/test-gpu-jobs" "--test-case=$2" || true
}

# Runs the kernels' tests under one of compute-sanitizer's tools, such as memcheck.
sanitizer_tests() {
  local name="compute-sanitizer's $1" sanitizer command
  sanitizer=$(PATH=$PATH:$(dirname "$(find_nvcc)") command -v compute-sanitizer) || true
  # API errors are not reported, because one test runs out of memory on purpose. The libraries'
  # kernels are not filtered out, because racecheck then crashes in cuBLAS's bfloat16 products.
  command=(env LOCKSTEP_TEST_DEVICE=cuda LOCKSTEP_RANKS=1 "$sanitizer" --tool "$1"
    --error-exitcode 1 --report-api-errors no "$programs/test-gpu"
    '--source-file=*/core/*,*/surface_test.cpp,*/nn/*,*/optim/*,*/tuned_kernels_test.cpp')
  if [[ -n ${simulate?} ]]; then
    skipped_step "$name" "it needs a real GPU"
  elif [[ -z $sanitizer ]]; then
    skipped_step "$name" "it is not installed"
  elif [[ $(timeout -k 1 8 "${command[@]}" --last=1 2>&1 </dev/null) == *'Device not supported'* ]]; then
    skipped_step "$name" "it does not support this GPU"
  else
    seconds_for_case=0 cases_step "$name" "${command[@]}" || true # The tool is slow, so cases get no time limit.
  fi
}

part_correct() {
  local tuned='*/gpu/tuned_kernels_test.cpp,*/gpu/fused_attention_test.cpp,*/gpu/cublaslt_test.cpp'
  keep=175 shared_tests "the op table and the shared tests" 1 \
    "--source-file-exclude=*/distributed/*,*/gpu/ranks_test.cpp,*/gpu/cudnn_test.cpp,$tuned"
  keep=160 shared_tests "tuned kernels, fused attention and cuBLASLt against their fallbacks" 1 \
    "--source-file=$tuned"
  keep=130 shared_tests "cuDNN's version, and its convolutions against im2col" 1 \
    '--source-file=*/gpu/cudnn_test.cpp'
  keep=120 LOCKSTEP_NO_CUDNN=1 shared_tests "convolutions without cuDNN" 1 \
    '--source-file=*/conv*_test.cpp' '--source-file-exclude=*/distributed/*'
  keep=60 job_tests "the trainer against the CPU, with graphs, TF32, bfloat16 and a resume" 'one rank: *'
  keep=50 job_tests "the losses of the CNN, ResNet-18 and GPT-2 against the CPU's" 'models: *'
  keep=40 shared_tests "captured steps" 1 '--source-file=*/step_graph_test.cpp'
  keep=60 sanitizer_tests memcheck
  keep=10 sanitizer_tests racecheck
}

part_ranks() {
  local all='--source-file=*/distributed/*,*/gpu/ranks_test.cpp' long='float64*'
  echo "Ranks that share a GPU show order, capture, shutdown and failure, but not speed, P2P or NVLS." | write
  keep=240 NCCL_DEBUG=INFO shared_tests "one all-reduce, with NCCL's log" 2 '--test-case=NCCL sums*'
  keep=200 job_tests "Fashion-MNIST on 2 ranks" 'main job: *'
  keep=140 job_tests "the trainer's strategies on 2 and 4 ranks, a resume and a killed rank" 'ranks: *'
  keep=70 shared_tests "collectives, DDP, captured steps and sharding on 2 ranks" 2 "$all" \
    "--test-case-exclude=$long"
  keep=20 shared_tests "the same and the split models on 4 ranks" 4 "$all" "--test-case-exclude=$long"
  NCCL_COMM_BLOCKING=1 shared_tests "NCCL's blocking mode" 2 \
    '--source-file=*/step_graph_test.cpp,*/gpu/ranks_test.cpp'
  seconds_for_case=180 shared_tests "100 steps in float64 on 2 ranks" 2 "$all" "--test-case=$long"
  seconds_for_case=180 shared_tests "groups and meshes on 8 ranks" 8 '--test-case=split makes*,*mesh*'
}

part_speed() {
  local section sections=(kernels products one-rank transformer start-up all-reduce training models compiled)
  local later=${#sections[@]}
  echo "A target that is missed is shown, and is no failure.${simulate:+ These simulated times mean nothing.}" | write
  for section in "${sections[@]}"; do
    later=$((later - 1))
    if ! has_program python3; then
      skipped_step "$section" "it needs python3"
      continue
    fi
    keep=$((25 * later)) command_step "$section" python3 -B "${root:?}/bench/compare/main.py" \
      --device cuda --programs "$programs" --rounds 1 --allow-misses ${simulate:+--rehearse} \
      ${LOCKSTEP_TEST_FASHION_MNIST:+--data "$LOCKSTEP_TEST_FASHION_MNIST"} "$section" || true
  done
}
