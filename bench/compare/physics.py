"""Times a stencil as a custom op, and a step of the physics-informed network."""

from functools import partial

from peers import BENCH, ONE_CORE, STEP_SETTINGS
from programs import CORES, Command
from session import Session, timer

SIDE = 2048
STEPS = 500


def seconds_per_step(example: Command) -> float:
    """Subtracts a run of no steps, which only starts and evaluates."""
    idle, busy = (example.plus("--adam-steps", steps).run().seconds for steps in (0, STEPS))
    return (busy - idle) / STEPS


def physics(session: Session) -> None:
    stencil = Command([session.programs / "stencil-bench"], cores=ONE_CORE)
    as_op, raw = session.time_each(timer(stencil, "op", SIDE), timer(stencil, "raw", SIDE))
    session.report.table(["Stencil", "As an op", "Raw loop"], [[f"{SIDE} x {SIDE}", as_op, raw]])
    session.report.at_most("stencil as an op / raw loop", as_op / raw, 1.2)

    rows = []
    for ranks, cores in ((1, ONE_CORE), (2, CORES[:2])):
        words = [session.programs / "lockstep-pinn", "--lbfgs-steps", 0]
        example = Command(words, {"LOCKSTEP_RANKS": str(ranks)}, cores)
        peer = Command([session.peers.python, BENCH / "peers/torch_pinn.py"], STEP_SETTINGS, cores)
        ours, theirs = session.time_each(
            partial(seconds_per_step, example),
            timer(peer if session.peers.has_torch else None, ranks),
        )
        rows.append([ranks, ours, theirs])
        session.report.at_least(f"PINN step on {ranks}: PyTorch / Lockstep", theirs / ours, 1.5)
    session.report.table(["PINN step: ranks", "Lockstep", "PyTorch"], rows)
