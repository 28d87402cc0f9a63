"""The timing method and the request loop that the Python peers share.

A peer stays alive between rounds, so that it imports its framework only once.
"""

import statistics
import sys
import time
from collections.abc import Callable, Mapping


def seconds_for(
    work: Callable[[], object], any_rank: Callable[[bool], bool], is_brief: bool = False
) -> float:
    """Returns the seconds for one call of `work`, by the method that timing.hpp explains."""

    def batch(calls: int) -> float:
        any_rank(False)
        start = time.perf_counter()
        for _ in range(calls):
            work()
        any_rank(False)
        return time.perf_counter() - start

    batch(1 if is_brief else 4)
    calls = 1
    while any_rank(batch(calls) < 0.07):
        calls *= 2
    return statistics.median(batch(calls) for _ in range(3 if is_brief else 5)) / calls


def serve(works: Mapping[str, Callable[..., float]]) -> None:
    """Reads lines that name a piece of work and its numbers, and prints the seconds for each."""
    for line in sys.stdin:
        name, *numbers = line.split()
        print(0 if name == "ready" else works[name](*map(int, numbers)), flush=True)
