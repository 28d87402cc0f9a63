"""Measures how much traffic full sharding and a pipeline hide on a simulated link.

The link's rate is chosen so that a step's traffic takes half as long as the step does without a
link. There is then enough computation to hide all of it, except the step's first and last transfer.
The rest is the traffic that could be hidden. The time that the link adds to a step is not hidden.
"""

from programs import CORES, Command
from report import digits
from session import Session, timer

STRATEGIES = {"sharded": "full sharding", "pipeline": "a pipeline"}
MIN_HIDDEN = 0.8


def overlap(session: Session) -> None:
    rows = []
    for strategy, name in STRATEGIES.items():
        program = Command([session.programs / "strategy-bench", strategy], cores=CORES[:2])
        seconds, sent, hideable = program.plus("on", "").run().numbers()
        megabits = round(8 * sent / (seconds / 2) / 1e6)
        link, rate = f"{megabits}Mbit", megabits * 1e6 / 8
        times = session.time_each(
            *(timer(program, mode, text) for mode in ("on", "off") for text in ("", link))
        )
        traffic = f"{digits(1e3 * sent / rate)} ms"
        for mode, (fast, slow) in {"on": times[:2], "off": times[2:]}.items():
            hidden = (sent / rate - (slow.median - fast.median)) / (hideable / rate)
            rows.append([f"{name}, overlap {mode}", link, traffic, fast, slow, f"{hidden:.0%}"])
            if mode == "on":
                what = f"{name}: hidden, of the traffic that could be"
                session.report.at_least(what, hidden, MIN_HIDDEN, "{:.0%}")
    header = ["A step on 2 ranks", "Link", "Traffic", "No link", "On the link", "Hidden"]
    session.report.table(header, rows)
