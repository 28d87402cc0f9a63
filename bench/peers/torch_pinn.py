"""The network of examples/pinn, in PyTorch. Usage: torch_pinn.py RANKS

It prints the seconds for one of the example's Adam steps.
"""

import math
import sys
import tempfile
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor, nn


def make_step(rank: int, ranks: int) -> Callable[[], float]:
    """Returns a function that takes a step, and returns the loss from before it."""
    torch.manual_seed(0)
    layers: list[nn.Module] = []
    for inputs in (2, 20, 20, 20):
        layers += [nn.Linear(inputs, 20), nn.Tanh()]
    net: nn.Module = nn.Sequential(*layers, nn.Linear(20, 1))
    if ranks > 1:
        net = nn.parallel.DistributedDataParallel(net)
    times = torch.rand(4000, 1)[rank::ranks]
    even = (2 * torch.rand(4000, 1) - 1)[rank::ranks]
    places = even * (0.2 + 0.8 * even * even)
    optimizer = torch.optim.Adam(net.parameters(), lr=3e-3, fused=True)

    def step() -> float:
        optimizer.zero_grad()
        t, x = times.detach().requires_grad_(), places.detach().requires_grad_()
        u: Tensor = t * (1 - x * x) * net(torch.cat([t, x], 1)) - torch.sin(math.pi * x)
        u_t, u_x = torch.autograd.grad(u.sum(), [t, x], create_graph=True)
        (u_xx,) = torch.autograd.grad(u_x.sum(), [x], create_graph=True)
        loss = (u_t + u * u_x - 0.01 / math.pi * u_xx).square().mean()
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


def time_steps(rank: int, ranks: int, folder: str) -> None:
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=ranks)
    step = make_step(rank, ranks)
    for steps in (20, 300):
        start = time.perf_counter()
        for _ in range(steps):
            step()
    if rank == 0:
        print((time.perf_counter() - start) / steps)
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as meeting:
        torch.multiprocessing.spawn(time_steps, (int(sys.argv[1]), meeting), int(sys.argv[1]))
