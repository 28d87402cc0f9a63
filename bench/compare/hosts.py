"""Times the all-reduce between hosts against Open MPI and gloo, and counts its bytes."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from cluster import SCRIPT, Cluster, can_make_hosts, make_hosts
from peers import BENCH, STEP_SETTINGS
from programs import CORES, Command, Server, run_together, serving
from session import Session, timer

SIZES = {
    "4 B": 4,
    "4 KiB": 4 << 10,
    "64 KiB": 64 << 10,
    "1 MiB": 1 << 20,
    "16 MiB": 16 << 20,
    "64 MiB": 64 << 20,
}
# Two runs of the same program differ by about this much, so it counts as level.
LEVEL = 0.95


def core_of(host: int) -> Sequence[int]:
    return [CORES[(host - 1) % len(CORES)]]


def time_ours(session: Session, cluster: Cluster, size: int) -> float:
    words = [session.programs / "step-bench", "cpu", "all-reduce", size]
    tasks = [Command([*cluster.task(h, h - 1, 2), *words], {}, core_of(h)) for h in (1, 2)]
    return run_together(tasks)[0].number()


def open_mpi(session: Session, cluster: Cluster) -> Command | None:
    if not session.peers.mpi:
        return None
    start = [*cluster.on_switch(), SCRIPT, "--mpirun", "--allow-run-as-root", "--mca", "pml", "ob1"]
    start += [word for name in STEP_SETTINGS for word in ("-x", name)]
    program = session.programs / "mpi-bench"
    # A script gives each rank its core, and passes the size on.
    pin = f'exec taskset -c $((OMPI_COMM_WORLD_RANK ? {core_of(2)[0]} : {core_of(1)[0]})) "$@"'
    return Command([*start, "-n", "2", "sh", "-c", pin, "-", program], STEP_SETTINGS)


def gloo(session: Session, cluster: Cluster, stack: ExitStack) -> Server | None:
    if not session.peers.has_torch:
        return None
    store = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "store"
    script = [session.peers.python, BENCH / "peers/torch_server.py", "cpu"]
    settings = STEP_SETTINGS | {"GLOO_SOCKET_IFNAME": "cable"}
    # Its ranks are not pinned, because each has threads that work at the same time.
    ranks = [Command([*cluster.on(h), *script, h - 1, 2, store], settings) for h in (1, 2)]
    server = stack.enter_context(serving(ranks))
    server.seconds("ready")
    return server


def compare_speed(session: Session, rate: str | None, sizes: Sequence[str]) -> None:
    link = f"at {rate}" if rate else "with no limit on the rate"
    with ExitStack() as stack:
        cluster = stack.enter_context(make_hosts(2))
        if rate and not all(cluster.limit_rate(host, rate) for host in (1, 2)):
            session.peers.skipped.append(f"a link {link}, which this kernel's tc cannot make")
            return
        mpi, torch = open_mpi(session, cluster), gloo(session, cluster, stack)
        rows = []
        for name in sizes:
            size = SIZES[name]
            ours, of_mpi, of_gloo = session.time_each(
                partial(time_ours, session, cluster, size),
                timer(mpi, size),
                timer(torch, "all-reduce", size),
            )
            rows.append([name, ours, of_mpi, of_gloo])
            session.report.at_least(f"{name} {link}: over Open MPI", of_mpi / ours, LEVEL)
            session.report.at_least(f"{name} {link}: over gloo", of_gloo / ours, 1)
    session.report.table([f"All-reduce, 2 hosts {link}", "Lockstep", "Open MPI", "gloo"], rows)


def count_bytes(session: Session, hosts: int = 8, ranks: int = 64) -> None:
    """Counts on the hosts' interfaces. The two runs differ only in their all-reduces."""
    more, size = 10, 4 << 20
    with make_hosts(hosts) as cluster:

        def sent_by_run(count: int) -> list[int]:
            before = [cluster.bytes_sent(host) for host in range(1, hosts + 1)]
            words = [session.programs / "step-bench", "cpu", "all-reduces", size, count]
            tasks = (cluster.task(1 + r * hosts // ranks, r, ranks) for r in range(ranks))
            run_together([Command([*task, *words]) for task in tasks])
            return [cluster.bytes_sent(host) - old for host, old in enumerate(before, 1)]

        short, long = sent_by_run(1), sent_by_run(1 + more)
    most = max(b - a for a, b in zip(short, long, strict=True)) / more
    what = f"{ranks} ranks on {hosts} hosts, 4 MiB: a host's bytes over 2(H-1)/H"
    session.report.at_most(what, most / (size * 2 * (hosts - 1) / hosts), 1.1, "{:.3f}x")


def hosts(session: Session) -> None:
    if not can_make_hosts():
        session.peers.skipped.append("several hosts, since this user cannot make namespaces")
        return
    compare_speed(session, None, list(SIZES))
    compare_speed(session, "1gbit", ["64 KiB", "1 MiB", "16 MiB"])
    count_bytes(session)
