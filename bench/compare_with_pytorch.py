"""Runs lockstep-mlp and the same recipe in PyTorch, and compares weights, time and memory.

Run it on an idle machine, after `./run build`, with a Python that has bench/requirements.txt.
It exits with 1 if a target is missed.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

# Not torch: a child inherits the peak memory of the process that starts it.
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

BENCH = Path(__file__).resolve().parent
ROUNDING = 1e-6
LEAST_SPEEDUP = 4.0
MOST_MEGABYTES = 150.0
LEAST_ACCURACY = 88.3

Weights = dict[str, NDArray[np.float32]]


@dataclass
class Run:
    seconds: float
    megabytes: float  # The peak resident memory of its largest process.
    accuracy: float


def measure(command: list[str]) -> Run:
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        log.seek(0)
        output = log.read()
    if status != 0:
        sys.exit(f"{command} failed:\n{output}")
    accuracies = re.findall(r"accuracy ([\d.]+)%", output)
    return Run(seconds, usage.ru_maxrss * 1024 / 1e6, float(accuracies[-1]) if accuracies else 0.0)


def lockstep_command(flags: argparse.Namespace, ranks: int) -> list[str]:
    return [str(flags.trainer), "--data", str(flags.data), "--device", "cpu", "--ranks", str(ranks)]


def pytorch_command(flags: argparse.Namespace) -> list[str]:
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return [*torchrun, *loopback, str(BENCH / "torch_mlp.py"), "--data", str(flags.data)]


def compare_weights(flags: argparse.Namespace) -> bool:
    with tempfile.TemporaryDirectory() as folder:

        def weights_after_ten_steps(command: list[str]) -> Weights:
            path = Path(folder) / "weights.safetensors"
            measure([*command, "--max-steps", "10", "--save", str(path)])
            return dict(load_file(path))

        theirs = weights_after_ten_steps(pytorch_command(flags))
        ours = {n: weights_after_ten_steps(lockstep_command(flags, n)) for n in (1, 2, 3, 4, 8)}

    def gap(a: Weights, b: Weights) -> float:
        return float(np.max([np.abs(a[name] - b[name]).max() for name in a.keys() | b.keys()]))

    print("Largest difference in any weight after 10 steps")
    gaps = []
    for ranks, weights in ours.items():
        gaps += [gap(weights, theirs), max(gap(weights, other) for other in ours.values())]
        print(f"  --ranks {ranks}: {gaps[-2]:.1e} from PyTorch, {gaps[-1]:.1e} from the others")
    return all(value <= ROUNDING for value in gaps)


def compare_runs(flags: argparse.Namespace) -> bool:
    commands = {"Lockstep": lockstep_command(flags, 2), "PyTorch": pytorch_command(flags)}
    runs: dict[str, list[Run]] = {name: [] for name in commands}
    for _ in range(flags.rounds):  # In turns, so that a busy spell hits both.
        for name, command in commands.items():
            runs[name].append(measure(command))

    print(f"The default run on 2 ranks, start to finish; medians of {flags.rounds} rounds")
    medians = {}
    for name, results in runs.items():
        seconds = [run.seconds for run in results]
        medians[name] = Run(
            statistics.median(seconds),
            statistics.median(run.megabytes for run in results),
            statistics.median(run.accuracy for run in results),
        )
        print(
            f"  {name}: {medians[name].seconds:.1f} s ({min(seconds):.1f} to {max(seconds):.1f}), "
            f"{medians[name].megabytes:.0f} MB a rank, accuracy {medians[name].accuracy:.2f}%"
        )
    ours = medians["Lockstep"]
    speedup = medians["PyTorch"].seconds / ours.seconds
    print(f"  Lockstep is {speedup:.2f}x as fast")
    return (
        speedup >= LEAST_SPEEDUP
        and ours.megabytes <= MOST_MEGABYTES
        and ours.accuracy >= LEAST_ACCURACY
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    trainer = BENCH.parent / "build/release/bin/lockstep-mlp"
    parser.add_argument("--trainer", type=Path, default=trainer)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()

    print(f"PyTorch {version('torch')}, {len(os.sched_getaffinity(0))} cores")
    met = [compare_weights(flags), compare_runs(flags)]
    print(
        f"{'All' if all(met) else 'NOT all'} targets are met: weights within {ROUNDING}, "
        f"{LEAST_SPEEDUP:.0f}x, {MOST_MEGABYTES:.0f} MB, {LEAST_ACCURACY}%"
    )
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
