"""Answers the same requests as op-bench, by the same method. See ops/main.cpp."""

import math
import sys
import time
from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor
from torch_op_table import OPS, Inputs

PATTERN = torch.rand(1 << 22, generator=torch.Generator().manual_seed(1)) * 2 - 1


def least_seconds(work: Callable[[], object]) -> float:
    def batch(calls: int) -> float:
        start = time.thread_time()
        for _ in range(calls):
            work()
        return time.thread_time() - start

    calls = 1
    while batch(calls) < 1e-3:
        calls *= 2
    return min(batch(calls) for _ in range(5)) / calls


def pattern(like: Tensor) -> Tensor:
    return PATTERN[: like.numel()].view(like.shape)


def figures(seconds: float, results: Sequence[Tensor]) -> list[float]:
    weighted = sum((result * pattern(result)).sum().item() for result in results)
    return [seconds, weighted, sum(result.float().abs().sum().item() for result in results)]


def measure(op: Callable[[Inputs], Tensor], inputs: Inputs) -> list[float]:
    inputs.target.copy_(inputs.probabilities)
    result = op(inputs)
    first_result = result.detach().clone()
    forward = figures(least_seconds(lambda: op(inputs)), [first_result])
    if not result.requires_grad:
        return forward + figures(math.nan, [])

    gradient, used = pattern(result).to(result.dtype), inputs.leaves

    def backward() -> None:
        for leaf in used:
            leaf.grad = None
        result.backward(gradient, retain_graph=True)

    backward()
    used = [leaf for leaf in used if leaf.grad is not None]
    return forward + figures(least_seconds(backward), [leaf.grad for leaf in used])


def main() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    inputs = cache(Inputs)
    for line in sys.stdin:
        name, size, order = line.split()
        print(*measure(OPS[name], inputs(size == "large", order)), flush=True)


if __name__ == "__main__":
    main()
