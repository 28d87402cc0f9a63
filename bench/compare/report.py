"""Prints the measurements and the targets as Markdown tables."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

# A figure that could not be measured is NaN, so every ratio that uses it is NaN too.
MISSING = math.nan


def digits(value: float) -> str:
    """Formats a value with three significant digits, or more if its integer part is longer."""
    return f"{value:.{max(0, 2 - math.floor(math.log10(value))) if value > 0 else 0}f}"


@dataclass(frozen=True)
class Times:
    """The seconds that one piece of work took in each round."""

    rounds: Sequence[float]

    @property
    def median(self) -> float:
        return statistics.median(self.rounds) if self.rounds else MISSING

    def __truediv__(self, other: "Times") -> float:
        return self.median / other.median

    def __str__(self) -> str:
        if not self.rounds:
            return "not measured"
        units = ((1.0, "s"), (1e-3, "ms"), (1e-6, "us"))
        size, unit = next((pair for pair in units if self.median >= pair[0]), units[-1])
        text = f"{digits(self.median / size)} {unit}"
        if len(self.rounds) == 1:
            return text
        return f"{text} ({digits(min(self.rounds) / size)} to {digits(max(self.rounds) / size)})"


def show(value: float, form: str) -> str:
    return "not measured" if math.isnan(value) else form.format(value)


class Report:
    """Prints each section as it is measured: first its tables, and then its targets."""

    def __init__(self) -> None:
        self.verdicts: list[str] = []
        self.targets: list[Sequence[object]] = []

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Prints each row as it comes, so that a later failure does not lose it."""
        print(f"| {' | '.join(header)} |", "|---" * len(header) + "|", sep="\n")
        for row in rows:
            print(f"| {' | '.join(map(str, row))} |", flush=True)
        print(flush=True)

    def at_least(self, what: str, value: float, bound: float, form: str = "{:.2f}x") -> None:
        self.judge(what, value, form, f"at least {form.format(bound)}", value >= bound)

    def at_most(self, what: str, value: float, bound: float, form: str = "{:.2f}x") -> None:
        self.judge(what, value, form, f"at most {form.format(bound)}", value <= bound)

    def judge(self, what: str, value: float, form: str, target: str, is_met: bool) -> None:
        self.verdicts.append("skipped" if math.isnan(value) else "met" if is_met else "MISSED")
        self.targets.append([what, show(value, form), target, self.verdicts[-1]])

    def end_section(self) -> None:
        if self.targets:
            self.table(["Figure", "Measured", "Target", "Result"], self.targets)
        self.targets = []
