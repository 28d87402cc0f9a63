"""The sections for `--device cuda`. Their targets are for an H100."""

from all_reduce import SIZES, bus_bandwidth
from session import Session, timer

DEFAULT = (128, 784, 256, 128, 10)
WIDE = (8192, 4096, 4096, 4096, 4096)


def one_gpu(session: Session) -> None:
    ours, torch, report = session.lockstep(1), session.peers.torch, session.report
    eager, graph, torch_eager, torch_graph = session.race(
        *(timer(side, mode, *DEFAULT) for side in (ours, torch) for mode in ("eager", "graph"))
    )
    step, products = session.race(timer(ours, "graph", *WIDE), timer(ours, "products", *WIDE))
    report.table(
        ["Step, 1 GPU", "Lockstep", "PyTorch"],
        [
            ["default at batch 128, eager", eager, torch_eager],
            ["default at batch 128, graph", graph, torch_graph],
            ["4096-wide at batch 8192, graph", step, ""],
            ["its products alone, through matmul", products, ""],
        ],
    )
    report.at_least("default: the graph's speed over PyTorch eager", torch_eager / graph, 5)
    report.at_least("default: the graph's speed over PyTorch's graph", torch_graph / graph, 1)
    report.at_least("4096-wide: share of the rate of its products", products / step, 0.9, "{:.1%}")


def all_gpus(session: Session) -> None:
    gpus = int(session.lockstep(1).plus("count").run().output.split()[1])
    if gpus < 2:
        session.peers.skipped.append("the all-reduce, which needs two GPUs")
        return
    rows = []
    for name, size in SIZES.items():
        (ours,) = session.race(timer(session.lockstep(gpus), "all-reduce", size))
        rows.append([name, ours, bus_bandwidth(size, gpus, ours)])
    session.report.table([f"All-reduce, {gpus} GPUs", "Lockstep", "Its bus bandwidth"], rows)
