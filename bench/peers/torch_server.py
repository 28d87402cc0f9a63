"""Times the work of step.cpp in PyTorch. Usage: torch_server.py cpu|cuda RANK RANKS STORE_FILE"""

import sys
from collections.abc import Callable
from itertools import pairwise

import torch
import torch.distributed as dist
from serving import seconds_for, serve
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel
from torch_graph import captured
from torch_transformer import transformer_step

DEVICE = sys.argv[1]


def any_rank(flag: bool) -> bool:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    if not dist.is_initialized():
        return flag
    found = torch.tensor(float(flag))
    dist.all_reduce(found)
    return bool(found)


def mlp_step(rows: int, *widths: int) -> Callable[[], None]:
    layers = [layer for size in pairwise(widths) for layer in (nn.Linear(*size), nn.ReLU(True))]
    model: nn.Module = nn.Sequential(*layers[:-1]).to(DEVICE)
    if dist.is_initialized():
        model = DistributedDataParallel(model, gradient_as_bucket_view=True, static_graph=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9, fused=True)
    x = torch.rand(rows, widths[0], device=DEVICE)
    y = torch.randint(widths[-1], (rows,), device=DEVICE)

    def step() -> None:
        optimizer.zero_grad()
        torch.autograd.backward(cross_entropy(model(x), y))
        optimizer.step()

    return step


def time_graph(step: Callable[[], None]) -> float:
    return seconds_for(captured(step), any_rank)


def time_all_reduce(size: int) -> float:
    values = torch.zeros(size // 4)
    return seconds_for(lambda: dist.all_reduce(values), any_rank)


def main() -> None:
    rank, ranks = int(sys.argv[2]), int(sys.argv[3])
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(rank)
    if ranks > 1:
        store = dist.FileStore(sys.argv[4], ranks)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=ranks)
    serve(
        {
            "eager": lambda *numbers: seconds_for(mlp_step(*numbers), any_rank),
            "graph": lambda *numbers: time_graph(mlp_step(*numbers)),
            "transformer": lambda rows: seconds_for(transformer_step(rows, DEVICE), any_rank),
            "transformer-graph": lambda rows: time_graph(transformer_step(rows, DEVICE, True)),
            "all-reduce": time_all_reduce,
        }
    )
    if ranks > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
