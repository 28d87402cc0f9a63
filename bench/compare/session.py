"""The state that all sections of the benchmark share: the programs, rounds and report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from peers import ONE_CORE, Peers
from programs import CORES, Command, Server
from report import Report, Times

Timer = Callable[[], float]

# Each model is given as the rows on each rank, followed by the widths of its layers.
MODELS = {
    "tiny": (32, 32, 64, 10),
    "default": (64, 784, 256, 128, 10),
    "wide": (256, 784, 2048, 2048, 10),
}


def timer(program: Command | Server | None, *words: object) -> Timer | None:
    return partial(program.seconds, *words) if program else None


@dataclass
class Session:
    programs: Path
    device: str
    rounds: int
    data: Path
    peers: Peers
    report: Report
    is_rehearsal: bool
    only: Sequence[str] = ()  # The ops to time, or none for all.

    def lockstep(self, ranks: int) -> Command:
        cores = ONE_CORE if ranks == 1 and self.device == "cpu" else CORES
        words = [self.programs / "step-bench", self.device]
        return Command(words, {"LOCKSTEP_RANKS": str(ranks)}, cores)

    def time_each(self, *timers: Timer | None) -> list[Times]:
        """Runs the timers in turn in each round, so that other load affects them all alike."""
        rounds: list[list[float]] = [[] for _ in timers]
        for _ in range(self.rounds):
            for seconds, measure in zip(rounds, timers, strict=True):
                if measure:
                    seconds.append(measure())
        return [Times(seconds) for seconds in rounds]
