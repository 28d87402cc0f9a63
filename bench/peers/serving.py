"""What the Python peers share. Each stays alive between rounds, so that it is imported once."""

import statistics
import sys
import time
from collections.abc import Callable, Mapping


def seconds_for(work: Callable[[], object], any_rank: Callable[[bool], bool]) -> float:
    """The same method as timing.hpp, which explains it."""

    def batch(calls: int) -> float:
        any_rank(False)
        start = time.perf_counter()
        for _ in range(calls):
            work()
        any_rank(False)
        return time.perf_counter() - start

    batch(4)
    calls = 1
    while any_rank(batch(calls) < 0.07):
        calls *= 2
    return statistics.median(batch(calls) for _ in range(5)) / calls


def serve(works: Mapping[str, Callable[..., float]]) -> None:
    """Answers each line of input, which is a name and its numbers, with a line of seconds."""
    for line in sys.stdin:
        name, *numbers = line.split()
        print(0 if name == "ready" else works[name](*map(int, numbers)), flush=True)
