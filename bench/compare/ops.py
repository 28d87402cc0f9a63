"""Times every public op on one thread, forward and backward, beside PyTorch."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from peers import BENCH, ONE_CORE, STEP_SETTINGS
from programs import BenchError, Command, Server, serving
from report import MISSING, Times
from session import Session

SIZES = ("small", "large")
ORDERS = ("contiguous", "transposed", "broadcast")
PASSES = ("forward", "backward")
MOST_SLOWDOWN = 1.25
# The two sides draw other numbers for these, so their results are not compared.
RANDOM = {"dropout", "multinomial", "rand", "randn", "randint", "randperm"}


@dataclass(frozen=True)
class Case:
    op: str
    size: str
    order: str
    direction: str
    ours: Times
    theirs: Times

    @property
    def speed(self) -> float:
        return self.theirs / self.ours


def require_same_results(what: str, ours: Sequence[float], theirs: Sequence[float]) -> None:
    """Each side gives its seconds, a weighted sum of its results, and their total magnitude."""
    tolerance = 1e-4 * theirs[2] + 1e-3
    if not all(abs(ours[i] - theirs[i]) <= tolerance for i in (1, 2)):
        raise BenchError(f"{what} gives other results in PyTorch: {ours[1:]} against {theirs[1:]}")


def measure(op: str, sides: Sequence[Server], rounds: int) -> Iterator[Case]:
    for size, order in product(SIZES, ORDERS):
        answers = [[side.numbers(op, size, order) for side in sides] for _ in range(rounds)]
        for at, direction in zip((0, 3), PASSES, strict=True):
            ours, theirs = (answer[at : at + 3] for answer in answers[0])
            if math.isnan(ours[0]) and math.isnan(theirs[0]):
                continue
            # Equal rows have no variance, so batch norm returns only PyTorch's rounding errors.
            if op not in RANDOM and (op, order) != ("BatchNorm1d", "broadcast"):
                require_same_results(f"{op}, {size}, {order}, {direction},", ours, theirs)
            times = (Times([answer[side][at] for answer in answers]) for side in (0, 1))
            yield Case(op, size, order, direction, *times)


def ops(session: Session) -> None:
    report, peers = session.report, session.peers
    program = Command([session.programs / "op-bench"], cores=ONE_CORE)
    names = program.plus("list").run().output.split()
    if unknown := [name for name in session.only if name not in names]:
        raise BenchError(f"{unknown[0]!r} is not one of the ops: {' '.join(names)}")
    cases: list[Case] = []

    def row(op: str, sides: Sequence[Server]) -> Sequence[object]:
        found = list(measure(op, sides, session.rounds))
        cases.extend(found)
        cells = (
            [f"{case.speed:.2f}" for case in found if (case.size, case.direction) == column]
            for column in product(SIZES, PASSES)
        )
        return [f"`{op}`", *(", ".join(cell) for cell in cells)]

    if peers.has_torch:
        peers.note_torch_blas()
        script = Command([peers.python, BENCH / "peers/torch_ops.py"], STEP_SETTINGS, ONE_CORE)
        columns = [f"{size.capitalize()}, {way}" for size, way in product(SIZES, PASSES)]
        with serving([program]) as ours, serving([script]) as theirs:
            report.table(
                [f"Speed over PyTorch: {', '.join(ORDERS)}", *columns],
                (row(op, [ours, theirs]) for op in session.only or names),
            )
    slow = sorted((c for c in cases if c.speed < 1 / MOST_SLOWDOWN), key=lambda c: c.speed)
    if slow:
        report.table(
            ["Slower than the target", "Lockstep", "PyTorch"],
            ([f"`{c.op}`, {c.size}, {c.order}, {c.direction}", c.ours, c.theirs] for c in slow),
        )

    # On small inputs, most of PyTorch's time is overhead. So the two sizes are judged apart.
    for size in SIZES:
        speeds = [case.speed for case in cases if case.size == size] or [MISSING]
        what = f"{size} inputs: geometric mean of the speed over PyTorch"
        report.at_least(what, statistics.geometric_mean(speeds), 1.5)
    for order in ORDERS:
        alike = [case for case in cases if case.order == order]
        count = sum(case in slow for case in alike) if alike else MISSING
        what = f"{order} inputs: of {len(alike)} cases, those over {MOST_SLOWDOWN}x PyTorch's time"
        report.at_most(what, count, 0, "{:.0f}")
