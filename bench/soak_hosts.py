"""Kills the ranks and hosts of jobs in network namespaces, and checks that they lose nothing.

Exits with 1 if a target is missed. See docs/restarts.md.
"""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from soak import children_of, saved_steps, write_data

sys.path.append(str(Path(__file__).with_name("compare")))
from cluster import Cluster, make_hosts

HANG_SECONDS = 180
RANKS_ON = {1: 1, 2: 2, 3: 1}


def wait_until(condition: Callable[[], object], what: str) -> float:
    """Returns the seconds that it has waited."""
    start = time.monotonic()
    while not condition():
        if time.monotonic() - start > HANG_SECONDS:
            raise TimeoutError(f"{what} has not happened in {HANG_SECONDS} s")
        time.sleep(0.005)
    return time.monotonic() - start


def family_of(pid: int) -> list[int]:
    with contextlib.suppress(OSError):
        return [pid, *(member for child in children_of(pid) for member in family_of(child))]
    return []


def kill_all(pids: Sequence[int]) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


@dataclass
class Job:
    """The commands that a scheduler has started on each host, and their shared log."""

    commands: Mapping[int, Sequence[Sequence[str]]]
    log: Path
    running: dict[tuple[int, int], "subprocess.Popen[bytes]"] = field(default_factory=dict)

    def start(self, *hosts: int) -> "Job":
        """Starts those of the hosts' commands that are not running, as a scheduler would."""
        with self.log.open("a") as log:
            for host in hosts or self.commands:
                for i, command in enumerate(self.commands[host]):
                    if (host, i) not in self.running or self.running[host, i].poll() is not None:
                        self.running[host, i] = subprocess.Popen(command, stdout=log, stderr=log)
        return self

    def kill_host(self, host: int) -> None:
        for (on, _), process in self.running.items():
            if on == host and process.poll() is None:
                kill_all(family_of(process.pid))
                process.wait()

    def ranks(self) -> list[int]:
        """Returns the children of the commands, which under torchrun or a supervisor are ranks."""
        alive = (process.pid for process in self.running.values() if process.poll() is None)
        return [pid for parent in alive for pid in family_of(parent)[1:]]

    def finish(self) -> None:
        wait_until(lambda: all(p.poll() is not None for p in self.running.values()), "the end")
        if any(process.returncode for process in self.running.values()):
            raise ChildProcessError(self.log.read_text()[-4000:])

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, *error: object) -> None:
        for host in self.commands:
            self.kill_host(host)


@dataclass
class Site:
    """Three hosts, a folder that they share, and the programs."""

    cluster: Cluster
    folder: Path
    programs: Path
    torchrun: Path
    jobs: int = 0

    def new_log(self) -> Path:
        self.jobs += 1
        return self.folder / f"log-{self.jobs}"

    def trainer(self, *flags: str) -> list[str]:
        return [str(self.programs / "lockstep-mlp"), "--device=cpu", "--threads=1", *flags]

    def by_hand(self, program: Sequence[str], ranks_on: Mapping[int, int] = RANKS_ON) -> Job:
        hosts = [host for host, count in ranks_on.items() for _ in range(count)]
        commands: dict[int, list[list[str]]] = {host: [] for host in ranks_on}
        for rank, host in enumerate(hosts):
            commands[host].append([*self.cluster.task(host, rank, len(hosts)), *program])
        return Job(commands, self.new_log())

    def under_torchrun(
        self,
        program: Sequence[str],
        nodes: str,
        ranks_on: Mapping[int, int] = RANKS_ON,
        restarts: int = 100000,
    ) -> Job:
        log = self.new_log()
        start = ["TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1", str(self.torchrun), "--no-python"]
        start += [f"--nnodes={nodes}", f"--max-restarts={restarts}", f"--rdzv-id={log.name}"]
        start += ["--rdzv-backend=c10d", "--rdzv-endpoint=10.0.0.254:29400"]
        start += ["--rdzv-conf=is_host=0,keep_alive_interval=1,last_call_timeout=2,read_timeout=10"]
        commands = {}
        for host, count in ranks_on.items():
            place = [f"--nproc-per-node={count}", f"--local-addr=10.0.0.{host}"]
            commands[host] = [[*self.cluster.on(host), *start, *place, *program]]
        return Job(commands, log)


@contextlib.contextmanager
def make_site(programs: Path, torchrun: Path) -> Iterator[Site]:
    """torchrun's rendezvous must outlive every host, so its store runs on the switch."""
    code = "import torch.distributed as d; s = d.TCPStore('10.0.0.254', 29400, is_master=True)\n"
    serve = [str(torchrun.resolve().with_name("python")), "-uc", code + "print(); open(0).read()"]
    with make_hosts(3) as cluster, tempfile.TemporaryDirectory() as name:
        pipe = subprocess.PIPE
        with subprocess.Popen([*cluster.on_switch(), *serve], stdin=pipe, stdout=pipe) as store:
            assert store.stdout is not None
            store.stdout.readline()
            write_data(Path(name), random.Random(0))
            yield Site(cluster, Path(name), programs, torchrun)


def check_names(site: Site) -> bool:
    """Times how long it takes until a rank on another host has named a failure."""

    def seconds_to_name(fail: Callable[[Job], None], words: str) -> float:
        with site.by_hand([str(site.programs / "rank-scenarios"), "forever"]).start() as job:
            wait_until(lambda: job.log.read_text().count("\n") == 4, "the start")
            time.sleep(1)
            fail(job)
            return wait_until(lambda: words in job.log.read_text(), words)

    killed = seconds_to_name(lambda job: job.kill_host(3), "because rank 3 was killed")
    silent = seconds_to_name(lambda _: site.cluster.plug(3, False), "because rank 3 went silent")
    site.cluster.plug(3, True)
    print(f"a killed rank was named after {killed:.2f} s, and a silent host after {silent:.1f} s")
    return killed <= 2 and silent <= 30


def check_kills(site: Site, kills: int, with_torchrun: bool) -> bool:
    rng = random.Random(1)
    state = site.folder / f"state-{with_torchrun}"
    model = [f"--data={site.folder}", "--hidden=256,128", "--dropout=0.1", "--epochs=100000"]
    saving = site.trainer(*model, f"--checkpoint={state}", "--checkpoint-every=0.05s")
    tally: Counter[str] = Counter()
    job = site.by_hand([*saving, "--max-restarts=100000"])
    with site.under_torchrun(saving, "3") if with_torchrun else job as job:

        def wait_for_progress() -> float:
            before = saved_steps(state)
            return wait_until(lambda: job.start() and saved_steps(state) > before, "progress")

        pauses = [wait_for_progress()]
        while tally["ranks"] + tally["hosts"] < kills:
            time.sleep(rng.uniform(0, 0.3))
            if rng.random() < 0.3:
                job.kill_host(rng.choice(list(RANKS_ON)))
                tally["hosts"] += 1
            elif ranks := job.ranks():
                kill_all([rng.choice(ranks)])
                tally["ranks"] += 1
            # One kill in five is followed by another before the job has recovered.
            job.start()
            if rng.random() < 0.8:
                time.sleep(0.1)
                pauses.append(0.1 + wait_for_progress())

    steps = saved_steps(state) + 20
    for name, command in (("resumed", saving), ("unbroken", site.trainer(*model))):
        with site.by_hand(
            [*command, f"--max-steps={steps}", f"--save={site.folder / name}"]
        ) as job:
            job.start().finish()
    same = (site.folder / "resumed").read_bytes() == (site.folder / "unbroken").read_bytes()
    pauses.sort()
    print(f"{'torchrun' if with_torchrun else '--max-restarts'}: kills of {dict(tally)}")
    print(
        f"  the next save came after {pauses[len(pauses) // 2]:.1f} s, at most {pauses[-1]:.0f} s"
    )
    print(f"  after {steps} steps, same bits as an unbroken run: {same}")
    return same


def check_elastic(site: Site) -> bool:
    program = ["env", "SCENARIO_STEPS=600", str(site.programs / "rank-scenarios"), "faults"]
    with site.under_torchrun([*program, str(site.folder / "elastic"), "0"], "1:3") as job:

        def change(action: Callable[[], object], ranks: int) -> None:
            known = len(job.log.read_text()) if job.log.exists() else 0
            action()
            wait_until(lambda: f"on {ranks} ranks" in job.log.read_text()[known:], f"{ranks} ranks")
            time.sleep(1.5)

        change(lambda: job.start(1, 2), 3)
        change(lambda: job.start(3), 4)
        change(lambda: job.kill_host(1), 3)  # That is rank 0's host.
        change(lambda: job.running[2, 0].terminate(), 1)
        change(lambda: job.start(1, 2), 4)
        job.finish()
    lines = [line for line in job.log.read_text().splitlines() if line.startswith(("step", "each"))]
    print(f"torchrun --nnodes 1:3: {'; '.join(lines)}")
    return lines[-1] == "each sample was used 1 to 1 times"


def check_throughput(site: Site, kills: int = 3) -> bool:
    """Trains the default MLP, and kills a rank every 20 s.

    The unbroken speed comes from the 15 s before each kill, because a machine's speed can drift by
    more than 10% between two runs.
    """

    def share(name: str) -> float:
        state = site.folder / name
        flags = ["--epochs=100000", f"--checkpoint={state}", "--checkpoint-every=1s"]
        own, two = site.trainer(*flags, "--max-restarts=9"), {1: 1, 2: 1}
        job = {
            "one host": Job({1: [[*own, "--ranks=2"]]}, site.new_log()),
            "two hosts under torchrun": site.under_torchrun(own, "2", two, restarts=0),
            "restarted by torchrun": site.under_torchrun(site.trainer(*flags), "2", two),
        }[name]

        def next_save(after: float) -> tuple[float, int]:
            """Returns the time and the steps of the first save from `after` on."""
            time.sleep(max(0, after - time.monotonic()))
            before = saved_steps(state)
            wait_until(lambda: saved_steps(state) > before, "a save")
            return time.monotonic(), saved_steps(state)

        calm_seconds, calm_steps = 0.0, 0
        with job.start():
            first = last = next_save(0)
            for cycle in range(kills):
                start = first[0] + 20 * cycle
                calm = next_save(start + 14.5)
                calm_seconds += calm[0] - last[0]
                calm_steps += calm[1] - last[1]
                time.sleep(max(0, start + 16 - time.monotonic()))
                kill_all(job.ranks()[-1:])
                last = next_save(start + 20)
        speed, unbroken = (last[1] - first[1]) / (last[0] - first[0]), calm_steps / calm_seconds
        print(f"{name}: {speed:.0f} of {unbroken:.0f} steps a second, {speed / unbroken:.1%}")
        return speed / unbroken

    own_restarts = [share("one host"), share("two hosts under torchrun")]
    share("restarted by torchrun")  # This is for comparison, since most of that time is torchrun's.
    return min(own_restarts) >= 0.9


def main() -> int:
    checks: dict[str, Callable[[Site], bool]] = {
        "names": check_names,
        "kills": lambda site: check_kills(site, arguments.kills, with_torchrun=False),
        "torchrun-kills": lambda site: check_kills(site, arguments.kills, with_torchrun=True),
        "elastic": check_elastic,
        "throughput": check_throughput,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of lockstep-mlp and rank-scenarios")
    parser.add_argument("torchrun", type=Path)
    parser.add_argument("--only", choices=checks, action="append", help="may be repeated")
    parser.add_argument("--kills", type=int, default=100)
    arguments = parser.parse_args()
    with make_site(arguments.programs.resolve(), arguments.torchrun.absolute()) as site:
        try:
            return 0 if all([checks[name](site) for name in arguments.only or checks]) else 1
        except TimeoutError:
            print((site.folder / f"log-{site.jobs}").read_text()[-4000:], file=sys.stderr)
            raise


if __name__ == "__main__":
    sys.exit(main())
