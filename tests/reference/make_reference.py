"""Writes the PyTorch values that the tests compare with. Run it only when a table here changes.

It needs bench/requirements.txt. The tests read the files beside it, and need no Python.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear, mse_loss
from torch.utils.data import DistributedSampler, TensorDataset

Tensors = dict[str, Tensor]
Shape = tuple[int, ...]
DTYPES = {"float32": torch.float32, "float64": torch.float64}
LABELS = torch.tensor([2, 0, 3])


def write_through_views(a: Tensor, b: Tensor) -> Tensor:
    result = a.clone()
    column = result[:, 1]
    result[1].mul_(b)
    result[0, ::2].fill_(7)
    return result + column.unsqueeze(1)


def copy_into_constant(a: Tensor) -> Tensor:
    result = torch.zeros(3, 4, dtype=a.dtype)
    wide = result[0].expand(2, 4)
    result[:2].copy_(a)
    return result[1:] * wide


# tests/autograd/op_table_test.cpp has a row of the same name for each.
OPS: dict[str, tuple[Callable[..., Tensor], list[Shape]]] = {
    "neg": (lambda a: -a, [(3, 4)]),
    "relu": (torch.relu, [(3, 19)]),
    "exp": (torch.exp, [(3, 4)]),
    "log": (lambda a: torch.log(a * a + 0.5), [(3, 4)]),
    "sqrt": (lambda a: torch.sqrt(a * a + 0.5), [(3, 4)]),
    "square": (torch.square, [()]),
    "add": (lambda a, b: a + b, [(2, 1, 4), (3, 1)]),
    "add_empty": (lambda a, b: a + b, [(0, 4), (4,)]),
    "sub": (lambda a, b: a - b, [(4,), (3, 4)]),
    "mul": (lambda a, b: a * b, [(2, 3, 4), (3, 1)]),
    "mul_scalar_tensor": (lambda a, b: a * b, [(3, 4), ()]),
    "div": (lambda a, b: a / b, [(3, 4), (1, 4)]),
    "numbers": (lambda a: (2 - a) * 3 / 4 + 1.5 / a, [(5,)]),
    "shared_input": (lambda a: a * a + a, [(5,)]),
    "masks": (lambda a, b: a * (a > b) + b * (a <= 0.25), [(3, 4), (4,)]),
    "sum": (torch.sum, [(3, 7)]),
    "sum_dim": (lambda a: a.sum(1), [(2, 3, 4)]),
    "sum_dims": (lambda a: a.sum((0, -1), keepdim=True), [(2, 3, 4)]),
    "sum_empty": (lambda a: a.sum(0), [(0, 3)]),
    "mean": (torch.mean, [(3, 4)]),
    "mean_dim": (lambda a: a.mean(-1, keepdim=True), [(3, 4)]),
    "matmul": (torch.matmul, [(3, 4), (4, 5)]),
    "matmul_vector": (torch.matmul, [(2, 3, 4), (4,)]),
    "matmul_dot": (torch.matmul, [(4,), (4,)]),
    "matmul_inner_empty": (torch.matmul, [(3, 0), (0, 2)]),
    "linear": (linear, [(2, 3, 4), (5, 4), (5,)]),
    "linear_no_bias": (linear, [(4,), (1, 4)]),
    "linear_no_rows": (linear, [(0, 4), (5, 4), (5,)]),
    "view": (lambda a: a.contiguous().view(4, -1), [(2, 3, 4)]),
    "reshape": (lambda a: a.transpose(0, 1).reshape(2, 6), [(3, 4)]),
    "flatten": (lambda a: a.flatten(1), [(2, 3, 4)]),
    "squeeze": (lambda a: a.squeeze(1).unsqueeze(-1), [(3, 1, 4)]),
    "expand": (lambda a: a.expand(2, -1, 4), [(3, 1)]),
    "permute": (lambda a: a.permute(2, 0, 1), [(2, 3, 4)]),
    "slice": (lambda a: a[:, 1:-1:2], [(3, 8)]),
    "select": (lambda a: a[:, -2], [(3, 4)]),
    "cat": (lambda a, b: torch.cat([a, b, a], 1), [(2, 3), (2, 1)]),
    "stack": (lambda a, b: torch.stack([a, b], -1), [(2, 3), (2, 3)]),
    "to": (lambda a: (a.double() * 2).to(a.dtype), [(5,)]),
    "in_place": (lambda a, b: a.clone().add_(b).mul_(b).sub_(1).div_(b), [(3, 4), (4,)]),
    "write_through_views": (write_through_views, [(3, 4), (4,)]),
    "copy_into_constant": (copy_into_constant, [(4,)]),
    "cross_entropy": (lambda a: cross_entropy(a, LABELS), [(3, 4)]),
    "cross_entropy_sum": (lambda a: cross_entropy(a, LABELS, reduction="sum"), [(3, 4)]),
    "cross_entropy_none": (lambda a: cross_entropy(a, LABELS, reduction="none"), [(3, 4)]),
    "mse_loss": (mse_loss, [(3, 4), (3, 4)]),
    "mse_loss_sum": (lambda a, b: mse_loss(a, b, reduction="sum"), [(5,), (5,)]),
}

SGD_SETTINGS: dict[str, dict[str, Any]] = {
    "plain": {},
    "momentum": {"momentum": 0.9},
    "dampening": {"momentum": 0.9, "dampening": 0.3},
    "weight_decay": {"weight_decay": 0.1},
    "nesterov": {"momentum": 0.8, "weight_decay": 0.1, "nesterov": True},
}


def op_values() -> Tensors:
    values = {}
    for name, (op, shapes) in OPS.items():
        torch.manual_seed(1)
        inputs = [torch.randn(shape).double().requires_grad_() for shape in shapes]
        output = op(*inputs)
        seed = torch.randn(output.shape).double()
        values |= {f"{name}/output": output, f"{name}/seed": seed}
        for i, grad in enumerate(torch.autograd.grad(output, inputs, seed)):
            values |= {f"{name}/input{i}": inputs[i], f"{name}/grad{i}": grad}
    return values


def random_values() -> Tensors:
    values = {}
    for name, dtype in DTYPES.items():
        torch.manual_seed(42)
        values[f"{name}/rand"] = torch.rand(7, dtype=dtype)
        for count in (3, 4, 16, 37):
            values[f"{name}/randn{count}"] = torch.randn(count, dtype=dtype)
        values[f"{name}/randperm"] = torch.randperm(20)
        layer = nn.Linear(7, 5, dtype=dtype)
        values |= {f"{name}/weight": layer.weight, f"{name}/bias": layer.bias}
    for remainder, drop_last in (("pad", False), ("drop", True)):
        for rank in range(3):
            sampler: DistributedSampler[int] = DistributedSampler(
                TensorDataset(torch.zeros(11)), 3, rank, seed=5, drop_last=drop_last
            )
            sampler.set_epoch(2)
            values[f"sampler/{remainder}{rank}"] = torch.tensor(list(sampler))
    return values


def optimizer_values() -> Tensors:
    values = {}
    for name, settings in SGD_SETTINGS.items():
        weight = torch.arange(-9, 10, dtype=torch.float64).div(4).requires_grad_()
        optimizer = torch.optim.SGD([weight], lr=0.1, **settings)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 8, eta_min=0.01)
        for _ in range(6):
            optimizer.zero_grad()
            torch.autograd.backward(weight.exp().mean())
            optimizer.step()
            schedule.step()
        values[name] = weight
    return values


def train(features: Tensor, labels: Tensor, steps: int) -> Tensors:
    """lockstep-mlp with --hidden 16,12 --batch-size 10 --seed 3, in one process."""
    torch.manual_seed(3)
    model = nn.Sequential(
        nn.Linear(20, 16), nn.ReLU(), nn.Linear(16, 12), nn.ReLU(), nn.Linear(12, 4)
    ).to(features.dtype)
    sampler: DistributedSampler[int] = DistributedSampler(TensorDataset(labels), 1, 0, seed=3)
    batches: list[Tensor] = []
    for epoch in range(20):
        sampler.set_epoch(epoch)
        batches += torch.tensor(list(sampler)).split(10)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
    for rows in batches[:steps]:
        optimizer.zero_grad()
        torch.autograd.backward(cross_entropy(model(features[rows]), labels[rows]))
        optimizer.step()
        schedule.step()
    return dict(model.state_dict())


def training_values() -> Tensors:
    # 53 samples in batches of 10: the last has 3, which leaves some of 4 or 8 ranks with none.
    torch.manual_seed(2)
    images = torch.randint(256, (53, 4, 5), dtype=torch.uint8)
    labels = images[:, 0, :4].argmax(1)
    values = {"images": images, "labels": labels}
    for name, steps in (("float32", 10), ("float64", 100)):
        weights = train(images.flatten(1).to(DTYPES[name]) / 255, labels, steps)
        values |= {f"{name}/{key}": weight for key, weight in weights.items()}
    return values


def dtype_values() -> Tensors:
    """The same numbers in each type that a file may hold."""
    signed = torch.tensor([-100, -1, 0, 1, 100])
    reals = torch.tensor([-2.5, 0.0, 2.0**-20, 1.5, float("inf")])
    return {
        **{str(t): signed.to(t) for t in (torch.int8, torch.int16, torch.int32, torch.int64)},
        **{str(t): signed.abs().to(t) for t in (torch.uint8, torch.uint16, torch.uint32)},
        **{str(t): reals.to(t) for t in (torch.half, torch.bfloat16, torch.float, torch.double)},
        "torch.bool": signed > 0,
    }


def main() -> None:
    tables = {
        "ops": op_values(),
        "random": random_values(),
        "optimizers": optimizer_values(),
        "training": training_values(),
        "dtypes": dtype_values(),
    }
    for name, values in tables.items():
        dense = {key: value.detach().contiguous().clone() for key, value in values.items()}
        path = Path(__file__).with_name(f"{name}.safetensors")
        save_file(dense, path, {"torch": str(torch.__version__)})


if __name__ == "__main__":
    main()
