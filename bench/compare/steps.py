"""Times one training step, on one rank and on two."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

from programs import CORES, run_together
from report import MISSING, Times
from session import MODELS, Session, timer


def one_rank(session: Session) -> None:
    peers, report = session.peers, session.report
    rows = []
    for name, lead, above_floor in (("tiny", 4, 2), ("default", 1, 1.05), ("wide", 1, 1.05)):
        model = MODELS[name]
        ours, floor, *theirs = session.time_each(
            timer(session.lockstep(1), "eager", *model),
            timer(peers.floor, *model),
            timer(peers.torch, "eager", *model),
            timer(peers.libtorch, *model),
            timer(peers.jax, "eager", *model),
        )
        rows.append([name, ours, floor, *theirs])
        leads = [peer / ours for peer in theirs]
        least = MISSING if any(map(math.isnan, leads)) else min(leads)
        report.at_least(f"{name}: speed over the fastest peer", least, lead)
        report.at_most(f"{name}: time over the floor", ours / floor, above_floor)
    report.table(["Step, 1 rank", "Lockstep", "Floor", "PyTorch", "LibTorch", "JAX"], rows)


def bfloat16(session: Session) -> None:
    speed = MISSING
    if "avx512_bf16" in Path("/proc/cpuinfo").read_text().split():
        wide = MODELS["wide"]
        times = session.time_each(
            *(timer(session.lockstep(1), w, *wide) for w in ("eager", "bf16"))
        )
        session.report.table(["Step, 1 rank", "float32", "bfloat16"], [["wide", *times]])
        speed = times[0] / times[1]
    else:
        session.peers.skipped.append("bfloat16, since AVX-512 BF16 instructions are not in use")
    session.report.at_least("wide: speed of bfloat16 over float32", speed, 1.5)


def side_by_side(session: Session, model: tuple[int, ...], slower: list[float]) -> float:
    """Returns the mean step time of two independent runs that share the machine.

    The time of the slower run is appended to `slower`.
    """
    alone = session.lockstep(1).plus("eager", *model)
    pair = [run.number() for run in run_together([replace(alone, cores=CORES)] * 2)]
    slower.append(max(pair))
    return sum(pair) / 2


def two_ranks(session: Session) -> None:
    report = session.report
    rows = []
    for name, lead, efficiency in (("tiny", 35, 0), ("default", 4, 0.85), ("wide", 1.2, 0.92)):
        model = MODELS[name]
        slower: list[float] = []
        apart, ours, ddp = session.time_each(
            partial(side_by_side, session, model, slower),
            timer(session.lockstep(2), "eager", *model),
            timer(session.peers.ddp, "eager", *model),
        )
        rows.append([name, ours, apart, Times(slower), ddp])
        report.at_least(f"{name}: speed over PyTorch DDP", ddp / ours, lead)
        if efficiency:
            report.at_least(f"{name}: efficiency", apart / ours, efficiency, "{:.1%}")
    header = ["Step, 2 ranks", "Lockstep", "Two runs side by side", "The slower one", "PyTorch DDP"]
    report.table(header, rows)


def transformer(session: Session) -> None:
    ours, theirs = session.time_each(
        timer(session.lockstep(1), "transformer", 32),
        timer(session.peers.torch, "transformer", 32),
    )
    session.report.table(["Step, 1 rank", "Lockstep", "PyTorch"], [["transformer", ours, theirs]])
    session.report.at_least("transformer: speed over PyTorch", theirs / ours, 1)
