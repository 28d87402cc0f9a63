"""Times the trainer's default run, and checks that it computes the same weights as PyTorch."""

import json
import math
import re
import statistics
import tempfile
from array import array
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

from programs import BenchError, Command, Outcome
from report import MISSING, Times, show
from session import MODELS, Session, Timer, timer

STEPS = 10 * math.ceil(60_000 / 128)
GRADIENT_BYTES = 4 * sum((a + 1) * b for a, b in pairwise(MODELS["default"][1:]))


def trainer(session: Session, ranks: int) -> Command:
    flags = ["--data", session.data, "--device", "cpu", "--ranks", ranks]
    return Command([session.programs / "lockstep-mlp", *flags], {"OMP_NUM_THREADS": "1"})


def has_data(session: Session) -> bool:
    if not session.data.is_dir():
        session.peers.skipped.append(f"a section that needs Fashion-MNIST in {session.data}")
        session.report.judge("all of a section", MISSING, "", "", is_met=False)
    return session.data.is_dir()


def median(values: Iterable[float]) -> float:
    return statistics.median(list(values) or [MISSING])


def accuracy(run: Outcome) -> float:
    found = re.findall(r"accuracy ([\d.]+)%", run.output + run.log)
    if not found:
        raise BenchError(f"a training run printed no accuracy:\n{run.output}{run.log}")
    return float(found[-1])


def training(session: Session) -> None:
    if not has_data(session):
        return
    torchrun, report = session.peers.torchrun, session.report
    commands = {
        "Lockstep, 2 ranks": trainer(session, 2),
        "Lockstep, 1 rank": trainer(session, 1),
        "PyTorch DDP, 2 ranks": torchrun.plus("--data", session.data) if torchrun else None,
    }
    runs: dict[str, list[Outcome]] = {name: [] for name in commands}

    def whole_run(name: str, command: Command) -> Timer:
        def run() -> float:
            runs[name].append(command.run())
            return runs[name][-1].seconds

        return run

    first_step, floor, all_reduce, *times = session.time_each(
        lambda: trainer(session, 2).plus("--max-steps", 1).run().seconds,
        timer(session.peers.floor, *MODELS["default"]),
        timer(session.lockstep(2), "all-reduce", GRADIENT_BYTES),
        *(whole_run(name, command) if command else None for name, command in commands.items()),
    )
    bound = Times([STEPS * (step + all_reduce.median) for step in floor.rounds])
    memory = [median(run.megabytes for run in each) for each in runs.values()]
    scores = [median(map(accuracy, each)) for each in runs.values()]
    rows = [
        [name, time, show(megabytes, "{:.0f} MB"), show(score, "{:.2f}%")]
        for name, time, megabytes, score in zip(commands, times, memory, scores, strict=True)
    ]
    rows.append([f"{STEPS:,} x (floor + all-reduce)", bound, "", ""])
    report.table(["The default run", "Start to exit", "Largest process", "Test accuracy"], rows)

    ours, alone, theirs = times
    report.at_least("speed over PyTorch DDP", theirs / ours, 6)
    report.at_most("time over steps x (floor + all-reduce)", ours / bound, 1.3)
    report.at_least("speed over 1 rank on one thread", alone / ours, 1)
    report.at_most("a run of one step, start to exit", first_step.median, 0.8, "{:.2f} s")
    report.at_most("memory of the largest process", memory[0], 150, "{:.0f} MB")
    report.at_least("test accuracy", scores[0], 88.3, "{:.2f}%")


def weights_after_ten_steps(command: Command) -> "array[float]":
    """Returns all weights as one flat array, with the tensors sorted by name."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "weights.safetensors"
        command.plus("--max-steps", 10, "--save", path).run()
        content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    values = array("f")
    for name, entry in sorted(json.loads(content[8:start]).items()):
        if name != "__metadata__":
            first, last = entry["data_offsets"]
            values.frombytes(content[start + first : start + last])
    return values


def largest_gap(runs: list["array[float]"]) -> float:
    return max(
        max(values) - min(values) if math.isfinite(sum(values)) else math.inf
        for values in zip(*runs, strict=True)
    )


def weights(session: Session) -> None:
    if not has_data(session):
        return
    ours = [weights_after_ten_steps(trainer(session, ranks)) for ranks in (1, 2, 3, 4, 8)]
    from_torch = MISSING
    if torchrun := session.peers.torchrun:
        theirs = weights_after_ten_steps(torchrun.plus("--data", session.data))
        from_torch = max(largest_gap([theirs, run]) for run in ours)
    for other, gap in (("PyTorch's", from_torch), ("each other's", largest_gap(ours))):
        what = f"after 10 steps on 1, 2, 3, 4 and 8 ranks: largest gap from {other} weights"
        session.report.at_most(what, gap, 1e-6, "{:.1e}")
