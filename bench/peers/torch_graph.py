"""Captures a PyTorch step as a CUDA graph."""

from collections.abc import Callable

import torch


def captured(step: Callable[[], object]) -> Callable[[], object]:
    """Returns a function that replays the step."""
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):  # A capture needs its warm-up on a side stream.
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    replay: Callable[[], object] = graph.replay
    return replay
