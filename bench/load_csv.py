"""Shows that lockstep-mlp loads a CSV file in linear time, and in under 3x its tensor's memory.

Run it after `./run build`. It writes two files in the temporary folder, one a quarter of the
other's size, and exits with 1 if a target is missed.
"""

import argparse
import os
import random
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

TRAINER = Path(__file__).resolve().parent.parent / "build/release/bin/lockstep-mlp"
NUMBER_COLUMNS = 30
MAX_MEMORY_RATIO = 3.0
MAX_SLOWDOWN = 1.3  # The larger file's time per megabyte, divided by the smaller file's.


@dataclass
class Load:
    file_mb: float
    cpu_seconds: float
    peak_mb: float
    tensor_mb: float


def write_table(path: Path, megabytes: float) -> None:
    """Writes a table of numbers, a category and a label. A few of the numbers are missing."""
    draw = random.Random(0)
    rows = []
    for _ in range(2000):
        cells = [f"{draw.gauss(0, 50):.4f}" for _ in range(NUMBER_COLUMNS)]
        cells[0] = "" if draw.random() < 0.05 else cells[0]
        cells += [draw.choice(["north", "south", "east"]), draw.choice(["yes", "no"])]
        rows.append(",".join(cells) + "\n")
    block = "".join(rows)
    with path.open("w") as file:
        file.write(",".join(f"x{i}" for i in range(NUMBER_COLUMNS)) + ",region,label\n")
        for _ in range(max(1, round(megabytes * 1e6 / len(block)))):
            file.write(block)


def load(trainer: Path, path: Path) -> Load:
    command = [str(trainer), "--data", str(path), "--device=cpu", "--ranks=1", "--threads=1"]
    command.append("--epochs=1")  # This holds out no validation rows.
    with subprocess.Popen([*command, "--max-steps=0"], stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout is not None
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    sizes = re.search(r"(\d+) training and (\d+) test", output)
    if status != 0 or sizes is None:
        sys.exit(f"lockstep-mlp failed:\n{output}")
    train, test = map(int, sizes.groups())
    return Load(
        file_mb=path.stat().st_size / 1e6,
        cpu_seconds=usage.ru_utime + usage.ru_stime,
        peak_mb=usage.ru_maxrss * 1024 / 1e6,
        tensor_mb=(train + test) * (NUMBER_COLUMNS + 1) * 8 / 1e6,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=1000, help="the larger file's size")
    parser.add_argument("--trainer", type=Path, default=TRAINER)
    flags = parser.parse_args()

    loads = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        for megabytes in (flags.megabytes / 4, flags.megabytes):
            write_table(path, megabytes)
            result = load(flags.trainer, path)
            loads.append(result)
            print(
                f"{result.file_mb:6.0f} MB file: {result.cpu_seconds:5.1f} CPU s, "
                f"peak {result.peak_mb:.0f} MB for a tensor of {result.tensor_mb:.0f} MB"
            )
    small, large = loads
    slowdown = (large.cpu_seconds / large.file_mb) / (small.cpu_seconds / small.file_mb)
    memory_ratio = large.peak_mb / large.tensor_mb
    print(f"time for each MB, large over small: {slowdown:.2f} (at most {MAX_SLOWDOWN})")
    print(f"peak memory over the tensor's: {memory_ratio:.2f} (under {MAX_MEMORY_RATIO})")
    return 0 if slowdown <= MAX_SLOWDOWN and memory_ratio < MAX_MEMORY_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
