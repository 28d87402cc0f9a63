"""step.cpp's step in PyTorch. Prints its seconds eagerly, and on a GPU also as a CUDA graph.

Usage: torch_step.py cpu|cuda ROWS WIDTH...
"""

import statistics
import sys
import time
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import nn
from torch.nn.functional import cross_entropy


def seconds_for(work: Callable[[], None], wait: Callable[[], None]) -> float:
    def one_round(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            work()
        wait()
        return time.perf_counter() - start

    one_round(4)
    calls = 4
    while one_round(calls) < 0.3:
        calls *= 2
    return statistics.median(one_round(calls) for _ in range(5)) / calls


def main() -> None:
    device = sys.argv[1]
    rows, *widths = (int(word) for word in sys.argv[2:])
    torch.set_num_threads(1)
    layers = [layer for size in pairwise(widths) for layer in (nn.Linear(*size), nn.ReLU(True))]
    model = nn.Sequential(*layers[:-1]).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9, fused=True)
    x = torch.rand(rows, widths[0], device=device)
    y = torch.randint(widths[-1], (rows,), device=device)

    def step() -> None:
        optimizer.zero_grad()
        torch.autograd.backward(cross_entropy(model(x), y))
        optimizer.step()

    if device == "cpu":
        print(f"{seconds_for(step, lambda: None):.9f}")
        return
    # A capture needs its warm-up on a side stream.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        eager = seconds_for(step, torch.cuda.synchronize)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    print(f"{eager:.9f} {seconds_for(graph.replay, torch.cuda.synchronize):.9f}")


if __name__ == "__main__":
    main()
