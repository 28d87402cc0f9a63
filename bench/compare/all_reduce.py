"""Compares the all-reduce with those of Open MPI and gloo."""

from report import Times, show
from session import Session, timer

SIZES = {"4 B": 4, "4 KiB": 4 << 10, "1 MiB": 1 << 20, "64 MiB": 64 << 20}


def bus_bandwidth(size: int, ranks: int, times: Times) -> str:
    """Formats the bus bandwidth as nccl-tests defines it: the rate on each link of a ring."""
    return show(size / times.median * 2 * (ranks - 1) / ranks / 1e9, "{:.3g} GB/s")


def all_reduce(session: Session) -> None:
    rows = []
    for (name, size), lead in zip(SIZES.items(), (1, 1.5, 1.2, 2.5), strict=True):
        ours, mpi, gloo = session.time_each(
            timer(session.lockstep(2), "all-reduce", size),
            timer(session.peers.mpi, size),
            timer(session.peers.ddp, "all-reduce", size),
        )
        rows.append([name, ours, bus_bandwidth(size, 2, ours), mpi, gloo])
        session.report.at_least(f"{name}: speed over Open MPI", mpi / ours, lead)
    header = ["All-reduce, 2 ranks", "Lockstep", "Its bus bandwidth", "Open MPI", "gloo"]
    session.report.table(header, rows)
