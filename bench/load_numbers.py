"""Compares the CPU time in which lockstep-mlp, pandas and NumPy load a table of numbers.

Run it after `./run build`, with pandas installed. The trainer's time is that of its whole process,
and the others' is that of one call. It exits with 1 if the trainer is slower than either.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

TRAINER = Path(__file__).resolve().parent.parent / "build/release/bin/lockstep-mlp"
COLUMNS = 30
FORMATS = {"4 decimals": "{:.4f}", "17 digits": "{!r}", "whole": "{:.0f}"}
PEERS = {
    "pandas": "pandas.read_csv(sys.argv[1])",
    "numpy": "numpy.loadtxt(sys.argv[1], delimiter=',', skiprows=1)",
}


def write_table(path: Path, form: str, megabytes: float) -> None:
    draw = random.Random(0)
    with path.open("w") as file:
        file.write(",".join(f"x{i}" for i in range(COLUMNS)) + ",label\n")
        while file.tell() < megabytes * 1e6:
            cells = [form.format(draw.gauss(0, 50)) for _ in range(COLUMNS)]
            file.write(f"{','.join(cells)},{draw.randrange(2)}\n")


def trainer_seconds(trainer: Path, path: Path) -> float:
    flags = ["--device=cpu", "--ranks=1", "--threads=1", "--hidden=none", "--max-steps=0"]
    command = [str(trainer), "--data", str(path), *flags]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit("lockstep-mlp failed")
    return usage.ru_utime + usage.ru_stime


def peer_seconds(module: str, path: Path) -> float:
    program = (
        f"import sys, time, {module}; start = time.process_time(); {PEERS[module]}; "
        "print(time.process_time() - start)"
    )
    return float(subprocess.check_output([sys.executable, "-c", program, str(path)]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=50, help="the size of each file")
    parser.add_argument("--repeats", type=int, default=3, help="the least time of these counts")
    parser.add_argument("--trainer", type=Path, default=TRAINER)
    flags = parser.parse_args()

    # With more cores, pandas reads in several threads.
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        for name, form in FORMATS.items():
            write_table(path, form, flags.megabytes)
            ours = min(trainer_seconds(flags.trainer, path) for _ in range(flags.repeats))
            line = f"{name:10}  lockstep-mlp {ours:.2f} CPU s"
            for module in PEERS:
                theirs = min(peer_seconds(module, path) for _ in range(flags.repeats))
                ratios.append(ours / theirs)
                line += f", {module} {theirs:.2f} (ratio {ratios[-1]:.2f})"
            print(line, flush=True)
    print(f"largest ratio: {max(ratios):.2f} (at most 1)")
    return 0 if max(ratios) <= 1 else 1


if __name__ == "__main__":
    sys.exit(main())
