"""The sections for `--device cuda`. Their targets are for an H100."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from all_reduce import SIZES, bus_bandwidth
from programs import BenchError, Command
from real_models import MODELS, Contender, batch_of, layouts, lockstep, torch
from report import MISSING, Times, digits, show
from session import Session, timer
from training import accuracy, has_data

DEFAULT = (128, 784, 256, 128, 10)
WIDE = (8192, 4096, 4096, 4096, 4096)
SMALL = (4, 8, 8, 4)
# A float32 tensor with this many rows takes 200 MB, which is four times an H100's L2 cache.
KERNEL_ROWS = 65536


def gpu_count(session: Session) -> int:
    return int(session.lockstep(1).plus("count").run().output.split()[1])


def on_hardware(session: Session, figure: float) -> float:
    """The simulator's times say nothing about a target, so there it stays unmeasured."""
    return MISSING if session.is_rehearsal else figure


def sharing(command: Command, **settings: str) -> Command:
    """Lets the ranks share a GPU if there are too few."""
    return replace(command, settings={**command.settings, "LOCKSTEP_SHARE_GPU": "1", **settings})


def time_torch(session: Session, *words: object) -> Times:
    """Times PyTorch. A failure is reported as a skip, so that Lockstep's figures still appear."""
    try:
        return session.time_each(timer(session.peers.torch, *words))[0]
    except BenchError as error:
        session.peers.skipped.append(f"PyTorch's {words[0]}, since {error}")
        return Times([])


def kernels(session: Session) -> None:
    size = 4 if session.is_rehearsal else KERNEL_ROWS

    def rows() -> Iterator[Sequence[object]]:
        rates: dict[str, float] = {}
        for line in Command([session.programs / "kernel-bench", "cuda", size]).lines():
            name, moved, seconds = line.split("\t")
            rates[name] = int(moved) / float(seconds) / 1e9
            share = rates[name] / rates["copy"]
            if name != "copy" and "attention" not in name:  # Arithmetic limits attention.
                what = f"{name}: share of a copy's rate"
                session.report.at_least(what, on_hardware(session, share), 0.8, "{:.0%}")
            yield [name, Times([float(seconds)]), digits(rates[name]), f"{share:.0%}"]

    header = [f"Kernel, on {size} x 768", "Time", "GB/s", "Share of a copy's rate"]
    session.report.table(header, rows())


def products(session: Session) -> None:
    bare = Command([session.programs / "cublas-bench"])
    rows = []
    for precision, size in (("bf16", 8192), ("bf16", 1024), ("tf32", 4096), ("fp32", 4096)):
        size = size // 256 if session.is_rehearsal else size
        both = session.time_each(
            timer(session.lockstep(1), f"matmul-{precision}", size), timer(bare, precision, size)
        )
        rates = [digits(2 * size**3 / times.median / 1e12) for times in both]
        rows.append([f"{precision}, {size} cubed", *rates, f"{both[1] / both[0]:.0%}"])
    session.report.table(["Product", "Lockstep, TFLOP/s", "Bare cuBLAS", "Share"], rows)


def one_gpu(session: Session) -> None:
    ours, report = session.lockstep(1), session.report
    default, wide = (SMALL, SMALL) if session.is_rehearsal else (DEFAULT, WIDE)
    works = [("eager", *default), ("graph", *default), ("graph", *wide), ("products", *wide)]
    eager, graph, step, bare = session.time_each(*(timer(ours, *work) for work in works))
    torch_eager, torch_graph, torch_step = (time_torch(session, *work) for work in works[:3])
    report.table(
        ["Step, 1 GPU", "Lockstep", "PyTorch"],
        [
            ["default at batch 128, eager", eager, torch_eager],
            ["default at batch 128, graph", graph, torch_graph],
            ["4096-wide at batch 8192, graph", step, torch_step],
            ["its products alone, through matmul", bare, ""],
        ],
    )
    report.at_least("default: the graph's speed over PyTorch eager", torch_eager / graph, 5)
    report.at_least("default: the graph's speed over PyTorch's graph", torch_graph / graph, 1)
    share = on_hardware(session, bare / step)
    report.at_least("4096-wide: share of the rate of its products", share, 0.9, "{:.1%}")


def transformer(session: Session) -> None:
    batch = 1 if session.is_rehearsal else 512
    ours = session.lockstep(1)
    rows = (
        [name, *session.time_each(timer(ours, work, batch)), time_torch(session, work, batch)]
        for name, work in (("eager", "transformer"), ("graph", "transformer-graph"))
    )
    session.report.table([f"Transformer step at batch {batch}", "Lockstep", "PyTorch"], rows)


def compiled(session: Session) -> None:
    """Compiling takes PyTorch a minute or so for each model, so this is a section of its own."""

    def rows() -> Iterator[Sequence[object]]:
        for model in MODELS[1:]:
            words = ["bf16", model.name, *model.on_gpu]
            ours = Contender("Lockstep", lockstep(session, "time", "graph", *words))
            layout = layouts(session, model)[-1]
            theirs = Contender(layout, torch(session, layout, "time", "compiled", *words))
            ours.run()
            try:
                theirs.run()
            except BenchError as error:
                session.peers.skipped.append(f"torch.compile's {model.title}, since {error}")
            speed = show(theirs.times / ours.times, "{:.2f}x")
            yield [batch_of(model, model.on_gpu), ours.times, theirs.times, speed]

    header = ["Step in bfloat16, 1 GPU", "Lockstep's graph", "torch.compile", "Lockstep's speed"]
    if session.peers.has_torch and not session.is_rehearsal:
        session.report.table(header, rows())
    else:
        session.peers.skipped.append("torch.compile, which needs PyTorch and a real GPU")


def start_up(session: Session) -> None:
    rows = []
    for loading in ("EAGER", "LAZY"):
        run = sharing(session.lockstep(2), CUDA_MODULE_LOADING=loading).plus("start-up", 1).run()
        rows.append([loading, Times([run.seconds]), f"{run.number():.0f} MB"])
    header = ["CUDA_MODULE_LOADING", "A product and an all-reduce on 2 ranks", "GPU memory left"]
    session.report.table(header, rows)


def all_gpus(session: Session) -> None:
    gpus = gpu_count(session)
    modes = [sharing(session.lockstep(max(gpus, 2)), NCCL_COMM_BLOCKING=mode) for mode in "01"]
    session.report.table(
        ["The host's time to queue", "NCCL not blocking", "Blocking"],
        [["one all-reduce", *session.time_each(*(timer(mode, "enqueue", 4) for mode in modes))]],
    )
    if gpus < 2:
        session.peers.skipped.append("the all-reduce's bandwidth, which needs two GPUs")
        return
    rows = []
    for name, size in SIZES.items():
        size = min(size, 1024) if session.is_rehearsal else size
        (ours,) = session.time_each(timer(session.lockstep(gpus), "all-reduce", size))
        rows.append([name, ours, bus_bandwidth(size, gpus, ours)])
    session.report.table([f"All-reduce, {gpus} GPUs", "Lockstep", "Its bus bandwidth"], rows)


def training(session: Session) -> None:
    if not has_data(session):
        return
    flags: list[object] = ["--data", session.data, "--device", "cuda"]
    if session.is_rehearsal:
        flags += ["--max-steps", 1, "--hidden", 1]
    ours = sharing(Command([session.programs / "lockstep-mlp", "--ranks", 2]))

    def row(name: str, command: Command | None) -> Sequence[object]:
        runs = [command.plus(*flags).run() for _ in range(session.rounds)] if command else []
        reached = show(accuracy(runs[0]) if runs else MISSING, "{:.2f}%")
        return [name, Times([run.seconds for run in runs]), reached]

    def rows() -> Iterator[Sequence[object]]:
        yield row("Lockstep", ours)
        try:
            yield row("PyTorch DDP", session.peers.torchrun)
        except BenchError as error:
            session.peers.skipped.append(f"PyTorch DDP, since {error}")

    place = "2 GPUs" if gpu_count(session) > 1 else "one shared GPU"
    session.report.table([f"The default run on 2 ranks, on {place}", "Time", "Accuracy"], rows())
