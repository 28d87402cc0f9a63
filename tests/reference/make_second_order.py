"""Writes PyTorch's steps of L-BFGS, and its first losses for examples/pinn."""

import sys
from pathlib import Path

import torch
from reference_file import write_reference

sys.path.append(str(Path(__file__).parents[2] / "bench/peers"))
from torch_pinn import make_step


def lbfgs_steps(**options):
    a = torch.tensor([-1.2, 0.5], dtype=torch.float64, requires_grad=True)
    b = torch.tensor([1.0, -1.0], dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([a, b], max_iter=5, history_size=4, **options)

    def closure():
        optimizer.zero_grad()
        loss = ((1 - a) ** 2 + 100 * (b - a * a) ** 2).sum()
        loss.backward()
        return loss

    return torch.stack([torch.cat([optimizer.step(closure).view(1), a, b]) for _ in range(4)])


step = make_step(0, 1)
write_reference(
    "second_order",
    {
        "lbfgs/plain": lbfgs_steps(lr=0.5),
        "lbfgs/strong_wolfe": lbfgs_steps(line_search_fn="strong_wolfe"),
        "pinn/losses": torch.tensor([step() for _ in range(10)]),
    },
)
