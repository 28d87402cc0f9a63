"""Times a training step of the examples' models, and measures their peak memory.

Every measurement is a fresh process with all the cores, because a process's peak never falls.
"""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

from peers import BENCH, KEEP_FREED_MEMORY
from programs import BenchError, Command
from report import MISSING, Times, show
from session import Session

Sizes = tuple[int, ...]


@dataclass(frozen=True)
class Model:
    """A model's name in model-bench, and the sizes that follow it there."""

    title: str
    name: str
    on_cpu: Sizes
    on_gpu: Sizes
    for_losses: Sizes  # The whole model on a small batch.
    for_rehearsal: Sizes
    cpu_target: float = 1.2  # The speed over the fastest peer.


GPT2 = (768, 12, 50257)
MODELS = (
    Model("CNN", "cnn", (128, 28, 16), (128, 28, 16), (128, 28, 16), (2, 4, 1), 1.5),
    Model("ResNet-18", "resnet18", (16, 224, 64), (128, 224, 64), (8, 96, 64), (2, 4, 1)),
    Model(
        "GPT-2 small", "gpt2", (4, 256, *GPT2), (4, 1024, *GPT2), (2, 32, *GPT2), (1, 2, 2, 1, 4)
    ),
)


@dataclass
class Contender:
    """One way to run a model, and what it has measured in each round."""

    title: str
    command: Command
    rounds: list[list[float]] = field(default_factory=list)

    def run(self) -> None:
        # Some programs print only their time, and no memory.
        self.rounds.append([*self.command.run().numbers(), MISSING, MISSING][:3])

    @property
    def times(self) -> Times:
        return Times([seconds for seconds, _, _ in self.rounds])

    @property
    def peak(self) -> float:
        return statistics.median([peak for _, peak, _ in self.rounds] or [MISSING])

    @property
    def growth(self) -> float:
        return statistics.median([peak - start for _, peak, start in self.rounds] or [MISSING])


def batch_of(model: Model, sizes: Sizes) -> str:
    return (
        f"{model.title}, {sizes[0]} x {sizes[1]}{'' if model.name == 'gpt2' else f' x {sizes[1]}'}"
    )


def lockstep(session: Session, *words: object) -> Command:
    return Command([session.programs / "model-bench", session.device, *words])


def torch(session: Session, layout: str, *words: object) -> Command:
    script = [session.peers.python, "-B", BENCH / "peers/torch_models.py"]
    return Command([*script, layout, session.device, *words])


def layouts(session: Session, model: Model) -> Sequence[str]:
    """Returns the layouts in which to run PyTorch, which are none if it is missing."""
    if not session.peers.has_torch:
        return []
    return ["contiguous"] if model.name == "gpt2" else ["contiguous", "channels-last"]


def other_peers(session: Session) -> dict[str, Command]:
    """Returns the peers that are not PyTorch's Python, and that are timed on the CPU only."""
    found = {"LibTorch": session.peers.libtorch_models, "JAX": session.peers.jax_models}
    return {title: command for title, command in found.items() if command}


def loss_gap(session: Session, model: Model) -> float:
    """Returns the largest gap from any peer's losses, in five steps from the same seed."""
    if not session.peers.has_torch:
        return MISSING
    batch = [model.name, *model.for_losses]
    words = ["losses", "eager", "fp32", *batch]
    peers = {"PyTorch": torch(session, layouts(session, model)[-1], *words)}
    peers |= {title: peer.plus("losses", *batch) for title, peer in other_peers(session).items()}
    ours, gaps = lockstep(session, *words).run().numbers(), []
    for title, peer in peers.items():
        theirs = peer.run().numbers()
        gaps += [abs(a - b) for a, b in zip(ours, theirs, strict=True)]
        if not all(gap < 0.1 for gap in gaps):  # This also catches a NaN, which `max` may drop.
            raise BenchError(f"{model.title} is another model in {title}: {ours} against {theirs}")
    return max(gaps)


def peers_on_cpu(session: Session, model: Model) -> Iterator[Contender]:
    batch = [model.name, *model.on_cpu]
    ways = layouts(session, model)
    for layout in ways:
        plain = torch(session, layout, "time", "eager", "fp32", *batch)
        title = "PyTorch" if layout == "contiguous" else f"PyTorch, {layout}"
        yield Contender(title, plain)
        yield Contender(
            f"{title}, keeping freed memory", replace(plain, settings=KEEP_FREED_MEMORY)
        )
    if ways:
        compiled = torch(session, ways[-1], "time", "compiled", "fp32", *batch)
        yield Contender("torch.compile", replace(compiled, settings=KEEP_FREED_MEMORY))
    for title, peer in other_peers(session).items():
        yield Contender(title, peer.plus("time", *batch))


def on_cpu(session: Session) -> None:
    report = session.report

    def rows(model: Model) -> Iterator[Sequence[object]]:
        batch = [model.name, *model.on_cpu]
        ours = Contender("Lockstep", lockstep(session, "time", "eager", "fp32", *batch))
        bare_products = Command([session.programs / "bare-products-bench", *batch])
        bare = Contender("Its bare products and convolutions", bare_products)
        theirs = list(peers_on_cpu(session, model))
        for _, contender in product(range(session.rounds), [ours, bare, *theirs]):
            contender.run()
        for each in [ours, bare, *theirs]:
            yield [
                each.title,
                each.times,
                *(show(m, "{:.0f} MB") for m in (each.peak, each.growth)),
            ]

        fastest = min((peer.times.median for peer in theirs), default=MISSING)
        leanest = min((p.growth for p in theirs if not math.isnan(p.growth)), default=MISSING)
        name, speed = model.title, fastest / ours.times.median
        report.at_least(f"{name}: speed over the fastest peer", speed, model.cpu_target)
        share = bare.times / ours.times
        report.at_least(f"{name}: share of the bare products' rate", share, 0.75, "{:.0%}")
        report.at_most(f"{name}: memory over the leanest PyTorch", ours.growth / leanest, 1)
        gap = loss_gap(session, model)
        report.at_most(f"{name}: largest gap from the peers' losses", gap, 1e-3, "{:.1e}")

    session.peers.note_torch_blas()
    for model in MODELS:
        header = [batch_of(model, model.on_cpu), "Step", "Peak memory", "Above start-up"]
        report.table(header, rows(model))


def on_gpu(session: Session) -> None:
    times: dict[tuple[str, str, str], tuple[Times, Times]] = {}

    def row(model: Model, precision: str, launch: str) -> Sequence[object]:
        sizes = model.for_rehearsal if session.is_rehearsal else model.on_gpu
        words = ["time", launch, precision, model.name, *sizes]
        ours = Contender("Lockstep", lockstep(session, *words))
        theirs = [Contender(way, torch(session, way, *words)) for way in layouts(session, model)]
        for _ in range(session.rounds):
            ours.run()
            for peer in theirs:
                try:
                    peer.run()
                except BenchError as error:
                    session.peers.skipped.append(f"PyTorch's {model.title}, since {error}")
        finished = [peer for peer in theirs if peer.rounds]
        best = min(finished, key=lambda peer: peer.times.median, default=replace(ours, rounds=[]))
        times[model.name, precision, launch] = ours.times, best.times
        memory = [show(each.peak, "{:.0f} MB") for each in (ours, best)]
        return [batch_of(model, sizes), f"{precision}, {launch}", ours.times, best.times, *memory]

    # The way that people train comes first, in case time runs out.
    ways = [("bf16", "graph"), ("bf16", "eager"), ("fp32", "eager"), ("fp32", "graph")]
    ways = ways[:2] if session.is_rehearsal else ways
    header = ["Step, 1 GPU", "Run as", "Lockstep", "PyTorch", "Lockstep's memory", "PyTorch's"]
    session.report.table(header, (row(model, *way) for way in ways for model in MODELS))
    for model in MODELS[1:]:
        graph, _ = times[model.name, "bf16", "graph"]
        _, torch_eager = times[model.name, "bf16", "eager"]
        what = f"{model.title} in bfloat16: the graph's speed over PyTorch eager"
        session.report.at_least(what, MISSING if session.is_rehearsal else torch_eager / graph, 1.2)
