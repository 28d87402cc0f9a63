"""Kills the trainer repeatedly, and checks that no run hangs, leaks or loses its state.

Usage: soak.py LOCKSTEP_MLP [--kills N]. Exits with 1 if a target is missed.
"""

import argparse
import contextlib
import ctypes
import json
import os
import random
import signal
import struct
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36
RANKS = 3
HANG_SECONDS = 30


def write_data(folder: Path, rng: random.Random) -> None:
    for split, count in (("train", 2000), ("t10k", 100)):
        images = struct.pack(">4B3I", 0, 0, 8, 3, count, 8, 8) + rng.randbytes(count * 64)
        labels = struct.pack(">4BI", 0, 0, 8, 1, count) + bytes(i % 10 for i in range(count))
        (folder / f"{split}-images-idx3-ubyte").write_bytes(images)
        (folder / f"{split}-labels-idx1-ubyte").write_bytes(labels)


def children_of(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(word) for path in lists for word in path.read_text().split()]


def saved_steps(folder: Path) -> int:
    path = folder / "checkpoint.safetensors"
    if not path.exists():
        return 0
    content = path.read_bytes()
    (length,) = struct.unpack_from("<Q", content)
    start = json.loads(content[8 : 8 + length])["steps/value"]["data_offsets"][0]
    return int(struct.unpack_from("<q", content, 8 + length + start)[0])


def reap_orphans(seconds: float) -> int:
    """Waits for the ranks whose supervisor has died. Returns how many had to be killed."""
    deadline = time.monotonic() + seconds
    while (orphans := children_of(os.getpid())) and time.monotonic() < deadline:
        for orphan in orphans:
            os.waitpid(orphan, os.WNOHANG)
        time.sleep(0.002)
    for orphan in orphans:
        os.kill(orphan, signal.SIGKILL)
        os.waitpid(orphan, 0)
    return len(orphans)


def kill_once(command: list[str], state: Path, rng: random.Random, tally: Counter[str]) -> float:
    """Starts the trainer and kills one of its processes. Returns the seconds until all ended."""
    moment = rng.choice(["start-up", "any moment", "any moment", "a save"])
    drafts = set(state.glob(".lockstep-*"))
    job = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert job.stdout is not None
    if moment != "start-up":
        job.stdout.readline()
    time.sleep(rng.uniform(0, 0.04 if moment == "start-up" else 0.15))
    while moment == "a save" and job.poll() is None and set(state.glob(".lockstep-*")) <= drafts:
        pass
    if job.poll() is not None:
        tally["failed by itself"] += 1
        print(job.communicate()[1], file=sys.stderr)
        return 0
    victim = rng.choice([job.pid, *children_of(job.pid)])
    with contextlib.suppress(ProcessLookupError):
        os.kill(victim, signal.SIGKILL)
    killed_at = time.monotonic()
    try:
        job.communicate(timeout=HANG_SECONDS)
    except subprocess.TimeoutExpired:
        tally["hangs"] += 1
        job.kill()
        job.wait()
    tally["leftovers"] += reap_orphans(2)
    tally[f"at {moment}"] += 1
    tally["of the supervisor"] += victim == job.pid
    tally["left a half-written file"] += bool(set(state.glob(".lockstep-*")) - drafts)
    return time.monotonic() - killed_at


def check_kills(base: list[str], folder: Path, kills: int, rng: random.Random) -> bool:
    run = [*base, f"--ranks={RANKS}", "--hidden=256,128", "--dropout=0.1", "--epochs=100000"]
    state = folder / "state"
    resumable = [*run, f"--checkpoint={state}", "--checkpoint-every=5"]
    shared_before = set(Path("/dev/shm").iterdir())
    tally: Counter[str] = Counter({"hangs": 0, "leftovers": 0, "failed by itself": 0})
    slowest = max(kill_once(resumable, state, rng, tally) for _ in range(kills))
    tally["leftovers"] += len(set(Path("/dev/shm").iterdir()) - shared_before)

    steps = saved_steps(state) + 20
    for name, command in (("resumed", resumable), ("unbroken", run)):
        flags = [f"--max-steps={steps}", f"--save={folder / name}"]
        subprocess.run([*command, *flags], check=True, stdout=subprocess.DEVNULL)
    same = (folder / "resumed").read_bytes() == (folder / "unbroken").read_bytes()
    tally["leftovers"] += len(list(state.glob(".lockstep-*")))
    print(f"{kills} kills: {dict(tally)}")
    print(f"  the slowest end took {slowest:.2f} s; after {steps} steps, same bits: {same}")
    return (
        same
        and slowest < 2
        and tally["hangs"] + tally["leftovers"] + tally["failed by itself"] == 0
    )


def check_many_ranks(base: list[str]) -> None:
    start = time.monotonic()
    subprocess.run([*base, "--ranks=64", "--epochs=2"], check=True, stdout=subprocess.DEVNULL)
    cores = len(os.sched_getaffinity(0))
    print(f"64 ranks on {cores} cores finished in {time.monotonic() - start:.1f} s")


def check_flat_memory(base: list[str]) -> bool:
    flags = ["--ranks=2", "--hidden=32", "--dropout=0.1", "--batch-size=20", "--epochs=1001"]
    sizes = {}
    with subprocess.Popen([*base, *flags], stdout=subprocess.PIPE, text=True) as job:
        assert job.stdout is not None
        for line in job.stdout:  # An epoch is 100 steps.
            for epoch in (50, 990):
                if line.startswith(f"epoch {epoch:4}/") and "test loss" in line:
                    pages = Path(f"/proc/{children_of(job.pid)[0]}/statm").read_text().split()[1]
                    sizes[epoch] = int(pages) * os.sysconf("SC_PAGE_SIZE") / 1e6
    print(f"a rank holds {sizes[50]:.1f} MB at step 5,000, and {sizes[990]:.1f} MB at 99,000")
    return job.returncode == 0 and sizes[990] <= 1.02 * sizes[50]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trainer")
    parser.add_argument("--kills", type=int, default=200)
    arguments = parser.parse_args()
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_data(folder, rng)
        base = [arguments.trainer, f"--data={folder}", "--device=cpu"]
        survived = check_kills(base, folder, arguments.kills, rng)
        check_many_ranks(base)
        return 0 if check_flat_memory(base) and survived else 1


if __name__ == "__main__":
    sys.exit(main())
