#!/usr/bin/env bash
# The step on one GPU beside its targets, and beside PyTorch's where $PYTHON (python3) has that.
# Usage: gpu_step.sh STEP_BENCH. The targets are for an H100; a miss is shown, and is no failure.
set -euo pipefail
export LC_ALL=C LOCKSTEP_RANKS=1

bench=$1 python=${PYTHON:-python3}
default=(128 784 256 128 10)
wide=(8192 4096 4096 4096 4096)

show() { awk -v name="$1" -v t="$2" 'BEGIN { printf "%-44s %10.1f us\n", name, t * 1e6 }'; }
compare() {
  awk -v name="$1" -v theirs="$2" -v ours="$3" -v target="$4" 'BEGIN { ratio = theirs / ours
    printf "%-44s %10.2fx  target %.2fx: %s\n", name, ratio, target, (ratio >= target ? "met" : "MISSED") }'
}

eager=$("$bench" cuda eager "${default[@]}")
graph=$("$bench" cuda graph "${default[@]}")
show "default MLP, eager" "$eager"
show "default MLP, graph" "$graph"
if "$python" -c 'import torch; assert torch.cuda.is_available()' 2>/dev/null; then
  times=$("$python" "$(dirname "$0")/torch_step.py" cuda "${default[@]}")
  read -r torch_eager torch_graph <<<"$times"
  show "PyTorch, eager" "$torch_eager"
  show "PyTorch, graph" "$torch_graph"
  compare "our graph's speed over PyTorch eager" "$torch_eager" "$graph" 5
  compare "our graph's speed over PyTorch's graph" "$torch_graph" "$graph" 1
else
  echo "SKIPPED: the comparison with PyTorch, since $python has none that sees a GPU"
fi
products=$("$bench" cuda products "${wide[@]}")
step=$("$bench" cuda graph "${wide[@]}")
show "4096-wide at batch 8192, bare products" "$products"
show "4096-wide at batch 8192, whole step" "$step"
compare "the step's share of the bare cuBLAS rate" "$products" "$step" 0.9
