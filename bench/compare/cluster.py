"""Several hosts on one machine, made of network namespaces by the tests' hosts.sh."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

SCRIPT = str(Path(__file__).resolve().parents[2] / "tests/distributed/launch/hosts.sh")


@dataclass(frozen=True)
class Cluster:
    """The hosts count from 1. Each method that returns words gives the start of a command."""

    holder: int  # The process that keeps the namespaces alive.

    def on_switch(self) -> list[str]:
        spaces = ["--user", "--net", "--mount", "--preserve-credentials"]
        return ["nsenter", f"--target={self.holder}", *spaces]

    def on(self, host: int) -> list[str]:
        return [*self.on_switch(), SCRIPT, "--on", str(host), "env", "LOCKSTEP_JOB_SECRET=bench"]

    def task(self, host: int, rank: int, size: int) -> list[str]:
        place = [f"RANK={rank}", f"WORLD_SIZE={size}"]
        return [*self.on(host), *place, "MASTER_ADDR=10.0.0.1", "MASTER_PORT=29500"]

    def limit_rate(self, host: int, rate: str) -> bool:
        """Limits what a host sends. Returns False if the kernel cannot."""
        bucket = ["tbf", "rate", rate, "burst", "128k", "latency", "20ms"]
        command = [*self.on(host), "tc", "qdisc", "replace", "dev", "cable", "root", *bucket]
        return subprocess.run(command, capture_output=True).returncode == 0

    def plug(self, host: int, is_in: bool) -> None:
        """An unplugged host goes on running, but the switch drops all of its packets."""
        master = ["master", "switch"] if is_in else ["nomaster"]
        subprocess.run([*self.on_switch(), "ip", "link", "set", f"port{host}", *master], check=True)

    def bytes_sent(self, host: int) -> int:
        """Returns the bytes that a host has sent so far, with all headers."""
        command = [*self.on(host), "ip", "-json", "-stats", "link", "show", "cable"]
        return int(json.loads(subprocess.check_output(command))[0]["stats64"]["tx"]["bytes"])


def can_make_hosts() -> bool:
    trial = [SCRIPT, "1", SCRIPT, "--on", "1", "true"]
    return subprocess.run(trial, capture_output=True).returncode == 0


@contextmanager
def make_hosts(count: int) -> Iterator[Cluster]:
    command = [SCRIPT, str(count), "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not (holder.stdout and holder.stdout.readline()):
            raise OSError("network namespaces cannot be made")
        yield Cluster(holder.pid)
