"""Measures how time grows with the work, and what drift checks and tracing cost."""

import tempfile
from dataclasses import replace

from programs import CORES
from session import MODELS, Session, timer

# Ten times the work may take at most this many times as long.
MAX_GROWTH = 12


def growth(session: Session) -> None:
    one, two = session.lockstep(1), session.lockstep(2)
    default = MODELS["default"]
    few, many = (replace(session.lockstep(ranks), cores=CORES[:2]) for ranks in (2, 20))
    cases = {
        "layers, 64 wide: 10 to 100": [timer(one, "eager", 32, *[64] * (n + 1)) for n in (10, 100)],
        "layers, 4 wide: 1,000 to 10,000": [
            timer(one, "eager", 1, *[4] * (n + 1)) for n in (1000, 10_000)
        ],
        "parameter tensors on 2 ranks: 200 to 2,000": [
            timer(two, "eager", 1, *[4] * (n // 2 + 1)) for n in (200, 2000)
        ],
        "rows in a batch: 64 to 640": [timer(one, "eager", n, *default[1:]) for n in (64, 640)],
        "rows in an epoch of the loader: 10,000 to 100,000": [
            timer(one, "epoch", n) for n in (10_000, 100_000)
        ],
        "ranks on 2 cores: 2 to 20": [timer(ranks, "eager", *default) for ranks in (few, many)],
    }
    rows = []
    for name, timers in cases.items():
        small, large = session.time_each(*timers)
        rows.append([name, small, large])
        session.report.at_most(f"10x the {name.split(':')[0]}", large / small, MAX_GROWTH)
    session.report.table(["Growth in", "Before", "After"], rows)


def checks(session: Session) -> None:
    one, two = session.lockstep(1), session.lockstep(2)
    with tempfile.TemporaryDirectory() as folder:
        tracing = replace(one, settings={**one.settings, "LOCKSTEP_TRACE": f"{folder}/trace.json"})
        check, step, traced, plain = session.time_each(
            timer(two, "replicas", *MODELS["default"]),
            timer(two, "eager", *MODELS["default"]),
            timer(tracing, "eager", *MODELS["tiny"]),
            timer(one, "eager", *MODELS["tiny"]),
        )
    session.report.table(
        ["Cost of", "Time", "A plain step"],
        [
            ["one drift check: default, 2 ranks", check, step],
            ["a traced step: tiny, 1 rank", traced, plain],
        ],
    )
    works = ("copy", "save-async", "save")
    stalls = session.time_each(*(timer(two, work, *MODELS["wide"]) for work in works))
    session.report.table(["Stall for", *works], [["the wide MLP and AdamW, 2 ranks", *stalls]])
