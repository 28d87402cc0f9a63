"""Starts the programs that are timed, and reads their output."""

import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

CORES = sorted(os.sched_getaffinity(0))
# These variables are removed from the environment, because they would change what is measured.
IGNORED = (
    "LOCKSTEP_RANKS",
    "LOCKSTEP_TRACE",
    "LOCKSTEP_LINK",
    "LOCKSTEP_CPU_ISA",
    "OMP_NUM_THREADS",
)
# `--avx2` adds these variables to every program's environment.
AVX2_ONLY = {
    "LOCKSTEP_CPU_ISA": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    # torch.compile would otherwise reuse the code that it has generated for AVX-512, and fail.
    "TORCHINDUCTOR_CACHE_DIR": str(
        Path(__file__).resolve().parents[2] / "build/bench/inductor-avx2"
    ),
}
COMMON_SETTINGS: dict[str, str] = {}


class BenchError(Exception):
    """A program failed, or could not be installed."""


@dataclass(frozen=True)
class Outcome:
    output: str
    log: str
    seconds: float
    megabytes: float  # The peak resident memory of its largest process.

    def number(self) -> float:
        return self.numbers()[0]

    def numbers(self) -> list[float]:
        try:
            last_line = self.output.strip().splitlines()[-1]  # NCCL may log earlier lines.
            return [float(word) for word in last_line.split()]
        except (IndexError, ValueError):
            raise BenchError(f"a program printed {self.output!r} in place of a time") from None


@dataclass(frozen=True)
class Command:
    words: Sequence[object]
    settings: Mapping[str, str] = field(default_factory=dict)
    cores: Sequence[int] = tuple(CORES)

    def plus(self, *words: object) -> "Command":
        return replace(self, words=[*self.words, *words])

    def start(self, output: int | IO[str], log: IO[str]) -> "subprocess.Popen[str]":
        inherited = {name: value for name, value in os.environ.items() if name not in IGNORED}
        return subprocess.Popen(
            [str(word) for word in self.words],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=log,
            text=True,
            env={**inherited, **COMMON_SETTINGS, **self.settings},
            preexec_fn=lambda: os.sched_setaffinity(0, self.cores),
        )

    def failure(self, log: IO[str]) -> BenchError:
        log.seek(0)
        return BenchError(f"{shlex.join(map(str, self.words))} failed:\n{log.read()[-4000:]}")

    def run(self) -> Outcome:
        return run_together([self])[0]

    def lines(self) -> Iterator[str]:
        """Runs the command, and yields each line as soon as it is printed."""
        with tempfile.TemporaryFile("w+") as log:
            with self.start(subprocess.PIPE, log) as process:
                yield from process.stdout or ()
            if process.returncode != 0:
                raise self.failure(log)

    def seconds(self, *words: object) -> float:
        """Runs the command with these extra arguments, and returns the seconds that it prints."""
        return self.plus(*words).run().number()


def run_together(commands: Sequence[Command]) -> list[Outcome]:
    with ExitStack() as stack:
        running = []
        start = time.perf_counter()
        for command in commands:
            output, log = (stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(2))
            running.append((command, stack.enter_context(command.start(output, log)), output, log))
        outcomes = []
        for command, process, output, log in running:
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
            if status != 0:
                raise command.failure(log)
            output.seek(0)
            log.seek(0)
            megabytes = usage.ru_maxrss * 1024 / 1e6
            outcomes.append(Outcome(output.read(), log.read(), seconds, megabytes))
        return outcomes


@dataclass
class Server:
    """The processes of a peer, which wait on stdin between requests. See peers/serving.py."""

    command: Command
    ranks: list["subprocess.Popen[str]"]
    log: IO[str]

    def numbers(self, *words: object) -> list[float]:
        """Sends a request to every rank, and returns the first rank's answer."""
        try:
            for rank in self.ranks:
                print(*words, file=rank.stdin, flush=True)
            lines = [rank.stdout.readline() for rank in self.ranks if rank.stdout]
            answers = [[float(word) for word in line.strip().split(" ")] for line in lines]
        except (BrokenPipeError, ValueError):
            raise self.command.failure(self.log) from None
        return answers[0]

    def seconds(self, *words: object) -> float:
        return self.numbers(*words)[0]


@contextmanager
def serving(commands: Sequence[Command]) -> Iterator[Server]:
    with tempfile.TemporaryFile("a+") as log:
        ranks = [command.start(subprocess.PIPE, log) for command in commands]
        try:
            yield Server(commands[0], ranks, log)
        finally:
            for rank in ranks:
                rank.kill()
                rank.wait()
