"""lockstep-mlp's default recipe in PyTorch: DDP and a DataLoader. Start it with torchrun."""

import argparse
import gzip
import os
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, TensorDataset

EPOCHS = 10
GLOBAL_BATCH = 128


def read_idx(path: Path) -> torch.Tensor:
    packed = path.with_name(path.name + ".gz")
    content = bytearray(
        path.read_bytes() if path.exists() else gzip.decompress(packed.read_bytes())
    )
    dims = content[3]
    shape = struct.unpack_from(f">{dims}I", content, 4)
    return torch.frombuffer(content, dtype=torch.uint8, offset=4 + 4 * dims).reshape(shape)


def read_split(folder: Path, name: str, device: torch.device) -> TensorDataset:
    images = read_idx(folder / f"{name}-images-idx3-ubyte").flatten(1)
    labels = read_idx(folder / f"{name}-labels-idx1-ubyte").long()
    return TensorDataset(images.to(device), labels.to(device))


def take_gpu() -> torch.device:
    """Selects this rank's GPU. If there are too few, ranks share one as with LOCKSTEP_SHARE_GPU."""
    rank, gpus = int(os.environ["RANK"]), torch.cuda.device_count()
    if int(os.environ["WORLD_SIZE"]) > gpus:
        os.environ.update(
            NCCL_HOSTID=f"torch-{rank}",
            NCCL_NET="Socket",
            NCCL_SOCKET_IFNAME="lo",
            NCCL_MNNVL_ENABLE="0",
            NCCL_RAS_ENABLE="0",
        )
    torch.cuda.set_device(rank % gpus)
    return torch.device("cuda", rank % gpus)


def make_model() -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)
    )


def batches_of(samples: TensorDataset, order: Iterable[int], size: int) -> "DataLoader[Any]":
    """Returns a loader that gathers each batch with one index operation, not sample by sample."""
    return DataLoader(samples, batch_size=None, sampler=BatchSampler(order, size, drop_last=False))


def evaluate(model: nn.Module, test: TensorDataset) -> tuple[float, float]:
    share = range(dist.get_rank(), len(test), dist.get_world_size())
    totals = torch.zeros(2, dtype=torch.float64, device=test.tensors[0].device)
    for x, y in batches_of(test, share, 500):
        with torch.no_grad():
            logits = model(x / 255)
        totals[0] += cross_entropy(logits, y, reduction="sum")
        totals[1] += (logits.argmax(1) == y).sum()
    dist.all_reduce(totals)
    loss, accuracy = (totals / len(test)).tolist()
    return loss, accuracy


def train(folder: Path, max_steps: int | None, device: torch.device) -> nn.Sequential:
    train_set, test_set = read_split(folder, "train", device), read_split(folder, "t10k", device)
    torch.manual_seed(0)
    net = make_model().to(device)
    model = DistributedDataParallel(net, gradient_as_bucket_view=True, static_graph=True)
    sampler: DistributedSampler[int] = DistributedSampler(train_set, seed=0)
    loader = batches_of(train_set, sampler, GLOBAL_BATCH // dist.get_world_size())
    optimizer = torch.optim.SGD(net.parameters(), lr=0.05, momentum=0.9, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS * len(loader))
    steps = 0
    for epoch in range(EPOCHS):
        sampler.set_epoch(epoch)
        for x, y in loader:
            optimizer.zero_grad()
            torch.autograd.backward(cross_entropy(model(x / 255), y))
            optimizer.step()
            schedule.step()
            steps += 1
            if steps == max_steps:
                return net
        loss, accuracy = evaluate(net, test_set)
        if dist.get_rank() == 0:
            print(f"epoch {epoch + 1}  test loss {loss:.4f}  accuracy {100 * accuracy:.2f}%")
    return net


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--max-steps", type=int)
    parser.add_argument("--save", type=Path)
    flags = parser.parse_args()

    # Denormal momentum values would slow PyTorch down, and bias the comparison in our favour.
    torch.set_flush_denormal(True)
    device = take_gpu() if flags.device == "cuda" else torch.device("cpu")
    dist.init_process_group("nccl" if flags.device == "cuda" else "gloo")
    net = train(flags.data, flags.max_steps, device)
    if flags.save and dist.get_rank() == 0:
        from safetensors.torch import save_file  # Only this needs the package.

        save_file(net.state_dict(), flags.save)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
