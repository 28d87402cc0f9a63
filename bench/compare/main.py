"""Times Lockstep and its peers in turn, and prints Markdown tables. See docs/performance.md.

It exits with 1 if a target is missed, and with 2 if a program fails.
"""

import argparse
import os
import re
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import costs
import gpu
import real_models
import steps
import training
from all_reduce import all_reduce
from hosts import hosts
from ops import ops
from overlap import overlap
from peers import BENCH, Peers, say
from physics import physics
from programs import AVX2_ONLY, COMMON_SETTINGS, CORES, BenchError
from report import Report
from session import Session

DATA = Path("/usr/share/datasets/fashion-mnist")
SECTIONS: dict[str, dict[str, Callable[[Session], None]]] = {
    "cpu": {
        "ops": ops,
        "one-rank": steps.one_rank,
        "bfloat16": steps.bfloat16,
        "transformer": steps.transformer,
        "models": real_models.on_cpu,
        "physics": physics,
        "two-ranks": steps.two_ranks,
        "all-reduce": all_reduce,
        "hosts": hosts,
        "overlap": overlap,
        "training": training.training,
        "weights": training.weights,
        "growth": costs.growth,
        "checks": costs.checks,
    },
    "cuda": {
        "kernels": gpu.kernels,
        "products": gpu.products,
        "one-rank": gpu.one_gpu,
        "transformer": gpu.transformer,
        "models": real_models.on_gpu,
        "start-up": gpu.start_up,
        "all-reduce": gpu.all_gpus,
        "training": gpu.training,
        "compiled": gpu.compiled,
    },
}


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS['cpu'])} (all)")
    add("--rounds", type=int, default=3, help="how often each program has its turn (3)")
    on_gpus = f"cuda has {', '.join(SECTIONS['cuda'])} (cpu)"
    add("--device", choices=SECTIONS, default="cpu", help=on_gpus)
    add("--op", action="append", default=[], help="with ops: time only this op; may be repeated")
    add("--avx2", action="store_true", help="keep Lockstep and its peers from using AVX-512")
    add("--rehearse", action="store_true", help="with cuda: tiny sizes, for the simulator")
    add("--allow-misses", action="store_true", help="exit with 0 even if a target is missed")
    add("--install", action="store_true", help="install and compile the peers, and time nothing")
    add("--data", type=Path, help=f"Fashion-MNIST ({DATA})")
    add("--check-flags", action="store_true", help=argparse.SUPPRESS)
    add("--programs", type=Path, default=BENCH.parent / "build/release/bin", help="the built ones")
    flags = parser.parse_intermixed_args()
    known = SECTIONS[flags.device]
    if unknown := [name for name in flags.sections if name not in known]:
        parser.error(f"{unknown[0]!r} is not a section for {flags.device}: {', '.join(known)}")
    if flags.rounds < 1:
        parser.error(f"--rounds is {flags.rounds}; it must be 1 or more")
    if flags.data and not flags.data.is_dir():
        parser.error(f"--data {str(flags.data)!r} is not a folder")
    flags.data = flags.data or DATA
    flags.sections = flags.sections or list(known)
    return flags


def describe_machine() -> str:
    info = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", info)
    vectors = ", AVX-512" if " avx512f" in info else ", AVX2" if " avx2" in info else ""
    vectors += ", held to AVX2" if COMMON_SETTINGS else ""
    return f"{len(CORES)} cores ({model[1] if model else 'unnamed'}{vectors})"


def compare(flags: argparse.Namespace, peers: Peers) -> bool:
    if flags.rehearse:
        os.environ["LOCKSTEP_BENCH_ONCE"] = "1"
    if flags.avx2:
        COMMON_SETTINGS.update(AVX2_ONLY)
    session = Session(
        flags.programs,
        flags.device,
        flags.rounds,
        flags.data,
        peers,
        Report(),
        flags.rehearse,
        flags.op,
    )
    for name in flags.sections:
        start = time.monotonic()
        SECTIONS[flags.device][name](session)
        session.report.end_section()
        say(f"{name} took {time.monotonic() - start:.0f} s")

    count = session.report.verdicts.count
    versions = "".join(f", {name} {version}" for name, version in peers.versions.items())
    rounds = f"Median (least to most) of {flags.rounds} rounds" if flags.rounds > 1 else "One round"
    print(f"{rounds} on {describe_machine()}{versions}.")
    print(f"Targets: {count('met')} met, {count('MISSED')} missed, {count('skipped')} skipped.")
    for what in dict.fromkeys(peers.skipped):
        print(f"SKIPPED: {what}")
    return count("MISSED") == 0


def main() -> int:
    flags = parse_flags()
    if flags.check_flags:
        return 0
    try:
        with ExitStack() as stack:
            peers = Peers(flags.programs, flags.device, stack)
            if flags.install:
                is_ready = peers.libtorch and peers.libtorch_models
                say("the peers are ready" if is_ready else f"skipped {peers.skipped[0]}")
                return 0
            return 0 if compare(flags, peers) or flags.allow_misses else 1
    except (BenchError, OSError) as error:
        say(str(error))
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
