"""Writes the PyTorch values that the tests compare with. Run it only when a table here changes.

It needs bench/requirements.txt. The tests read the files beside it, and need no Python.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from reference_file import op_values, write_reference
from torch import Tensor, nn
from torch.nn import functional as fn
from torch.nn.functional import cross_entropy, linear, mse_loss
from torch.optim import lr_scheduler as schedules
from torch.utils.data import DistributedSampler, TensorDataset, random_split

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


# tests/autograd/ops/op_table_test.cpp has a row of the same name for each.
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
    "abs": (torch.abs, [(3, 4)]),
    "sin": (torch.sin, [(3, 4)]),
    "cos": (torch.cos, [(3, 4)]),
    "tanh": (torch.tanh, [(3, 4)]),
    "tanh_scalar": (torch.tanh, [()]),
    "sigmoid": (lambda a: torch.sigmoid(a * 4), [(3, 4)]),
    "sigmoid_empty": (torch.sigmoid, [(0, 4)]),
    "gelu": (fn.gelu, [(3, 4)]),
    "silu": (fn.silu, [(3, 4)]),
    "softplus": (fn.softplus, [(3, 4)]),
    "leaky_relu": (lambda a: fn.leaky_relu(a, 0.2), [(3, 4)]),
    "pow": (lambda a, b: (a.abs() + 0.5) ** b, [(3, 4), (4,)]),
    "pow_numbers": (lambda a: a**3 + 2**a, [(5,)]),
    "clamp": (lambda a: a.clamp(-0.5, 0.25), [(3, 4)]),
    "clamp_tensor": (lambda a, b: a.clamp(min=b), [(3, 4), (4,)]),
    "maximum": (torch.maximum, [(3, 4), (3, 1)]),
    "minimum": (torch.minimum, [(3, 4), ()]),
    "where": (lambda a, b: torch.where(a > 0, a, b), [(3, 4), (2, 1, 4)]),
    "where_number": (lambda a: torch.where(~(a > 0) | (a > 1), 2.5, a), [(3, 4)]),
    "masked_fill": (lambda a: a.masked_fill(a[1] > 0, -3), [(3, 4)]),
    "tril": (lambda a: a.tril(-1), [(2, 3, 4)]),
    "triu": (lambda a: a.triu(1), [(4, 3)]),
    "var": (torch.var, [(3, 4)]),
    "var_dims": (lambda a: a.var((0, 2), correction=0, keepdim=True), [(2, 3, 4)]),
    "std": (lambda a: a.std(1), [(3, 4)]),
    "max": (torch.max, [(3, 13)]),
    "max_scalar": (torch.max, [()]),
    "max_tied": (lambda a: torch.cat([a, a]).max(), [(5,)]),
    "min": (torch.min, [(3, 4)]),
    "max_dim": (lambda a: a.max(1).values, [(2, 3, 4)]),
    "min_dim": (lambda a: a.min(0, keepdim=True).values, [(3, 4)]),
    "max_no_rows": (lambda a: a.max(1).values, [(0, 4)]),
    "positions": (lambda a: a.sum(1) * a.argmax(1) + a.argmin(), [(3, 4)]),
    "softmax": (lambda a: a.softmax(-1), [(4, 3)]),
    "softmax_middle": (lambda a: a.softmax(1), [(2, 3, 4)]),
    "softmax_causal": (
        lambda a: a.masked_fill(torch.ones_like(a).tril() == 0, -math.inf).softmax(1),
        [(4, 4)],
    ),
    "softmax_empty": (lambda a: a.softmax(1), [(2, 0)]),
    "log_softmax": (lambda a: a.log_softmax(0), [(3, 4)]),
    "layer_norm": (lambda a, w, b: fn.layer_norm(a, (4,), w, b), [(2, 3, 4), (4,), (4,)]),
    "layer_norm_plain": (lambda a: fn.layer_norm(a, (3, 2)), [(2, 3, 2)]),
    "layer_norm_no_rows": (lambda a, w: fn.layer_norm(a, (4,), w), [(0, 4), (4,)]),
    "matmul_batched": (lambda a, b: a @ b.mT, [(2, 3, 4), (2, 2, 4)]),
    "matmul_broadcast": (torch.matmul, [(2, 1, 2, 3), (3, 3, 2)]),
    "matmul_matrix_batch": (torch.matmul, [(2, 3), (2, 3, 2)]),
    "matmul_vector_batch": (torch.matmul, [(4,), (2, 4, 3)]),
    "matmul_no_batches": (torch.matmul, [(0, 2, 3), (0, 3, 2)]),
    "linear_relu": (lambda a, w, b: linear(a, w, b).relu(), [(2, 3, 4), (5, 4), (5,)]),
    "squeeze_all": (torch.squeeze, [(1, 4, 1)]),
    "split": (lambda a: a.split(2, 1)[2] * a.chunk(2, 1)[1], [(3, 5)]),
    "index_select": (lambda a: a.index_select(1, torch.tensor([2, 0, 2])), [(2, 3, 4)]),
    "index_select_none": (lambda a: a.index_select(0, torch.arange(0)), [(3, 2)]),
    "gather": (lambda a: a.gather(1, torch.tensor([[3, 3, 0], [1, 2, 1]])), [(3, 4)]),
    "embedding": (lambda a: fn.embedding(torch.tensor([[1, 0], [1, 3]]), a), [(4, 3)]),
    "cross_entropy_options": (
        lambda a: cross_entropy(
            a,
            torch.tensor([2, 1, 3]),
            torch.arange(1.0, 5).to(a),
            ignore_index=1,
            label_smoothing=0.2,
        ),
        [(3, 4)],
    ),
    "cross_entropy_sequence": (
        lambda a: cross_entropy(a, torch.tensor([[2, -100], [0, 1]]), reduction="none"),
        [(2, 3, 2)],
    ),
    "bce": (lambda a, b: fn.binary_cross_entropy_with_logits(a * 9, b.sigmoid()), [(3, 4), (3, 4)]),
    "bce_options": (
        lambda a: fn.binary_cross_entropy_with_logits(
            a,
            (a > 0.5).to(a),
            torch.arange(2.0).to(a),
            reduction="none",
            pos_weight=torch.arange(2.0, 4).to(a),
        ),
        [(4, 2)],
    ),
    "l1_loss": (fn.l1_loss, [(3, 4), (3, 4)]),
    "l1_loss_none": (lambda a, b: fn.l1_loss(a, b, reduction="none"), [(5,), (5,)]),
}

SGD_SETTINGS: dict[str, dict[str, Any]] = {
    "plain": {},
    "momentum": {"momentum": 0.9},
    "dampening": {"momentum": 0.9, "dampening": 0.3},
    "weight_decay": {"weight_decay": 0.1},
    "nesterov": {"momentum": 0.8, "weight_decay": 0.1, "nesterov": True},
}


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


def adam_values():
    values = {}
    for name, kind in (("adam", torch.optim.Adam), ("adamw", torch.optim.AdamW)):
        a, b, rare = (torch.arange(-9, 10).double().div(n).requires_grad_() for n in (4, 5, 6))
        groups = [{"params": [a, rare]}, {"params": [b], "lr": 0.02, "betas": (0.5, 0.9)}]
        optimizer = kind(groups, lr=0.05, weight_decay=0.1)
        warm_up = schedules.LinearLR(optimizer, 0.1, total_iters=10)
        steps = schedules.StepLR(optimizer, 30, gamma=0.5)
        for step in range(100):
            optimizer.zero_grad()
            loss = (a * b).sin().sum() + (rare.exp().sum() if step % 3 == 0 else 0)
            loss.backward()
            nn.utils.clip_grad_norm_([a, b, rare], 2.0)
            optimizer.step()
            warm_up.step()
            steps.step()
        values[name] = torch.cat([a, b, rare])
    optimizer = torch.optim.SGD([a], lr=1.0)
    plateau = schedules.ReduceLROnPlateau(optimizer, factor=0.5, patience=1, cooldown=2, min_lr=0.1)
    metrics = [5, 4, 4, 4, 4, 4, 4, 3, math.nan, 3, 2.9999, 3, 3, 3, 3, 3, 3, 3, 3, 3]
    rates = []
    for metric in metrics:
        plateau.step(metric)
        rates.append(optimizer.param_groups[0]["lr"])
    values["plateau"] = torch.tensor([metrics, rates], dtype=torch.float64)
    return values


def layer_values():
    torch.manual_seed(4)
    values = {}
    for name in (
        "uniform_",
        "normal_",
        "xavier_uniform_",
        "xavier_normal_",
        "kaiming_uniform_",
        "kaiming_normal_",
    ):
        values[f"init/{name}"] = getattr(nn.init, name)(torch.empty(3, 7))
    values["embedding"] = nn.Embedding(5, 4, padding_idx=-2).weight
    values["randint"] = torch.randint(-3, 90, (9,))
    parts = random_split(range(11), [0.5, 0.3, 0.2], torch.Generator().manual_seed(6))
    values |= {f"split/{i}": torch.tensor(part.indices) for i, part in enumerate(parts)}
    for name, shape in (("rows", (5, 3)), ("sequences", (4, 3, 2))):
        norm = nn.BatchNorm1d(3, dtype=torch.float64)
        x = (torch.randn(shape).double() * 3 + 2).requires_grad_()
        output = norm(x)
        output.sin().sum().backward()
        found = {"input": x, "output": output, "grad": x.grad, "weight_grad": norm.weight.grad}
        found |= {"evaluated": norm.eval()(x)} | {
            f"state/{k}": v for k, v in norm.state_dict().items()
        }
        values |= {f"batch_norm_{name}/{key}": value for key, value in found.items()}
    return values


def as_bytes(text):
    return torch.tensor(list(text.encode()), dtype=torch.uint8)


def printed_values():
    torch.manual_seed(5)
    tensors = [
        torch.tensor(1.5),
        torch.tensor([1.0, -20.0, 0.0]),
        torch.tensor([math.nan, 1.25, -math.inf]),
        torch.tensor([math.nan, 3.0]),
        torch.tensor([1e-5, 1.0, 0.0]),
        torch.tensor([1e9, 2e9]),
        torch.tensor([[True, False]]),
        torch.zeros(2, 2),
        torch.zeros(0, 2),
        torch.zeros(0, dtype=torch.int64),
        torch.arange(-3, 60),
        torch.arange(2000),
        torch.arange(5, dtype=torch.uint8),
        torch.randn(2, 2, 9),
        torch.randn(8).double(),
        torch.arange(1400).view(7, 8, 25).remainder(251).byte(),
    ]
    values = {}
    for i, tensor in enumerate(tensors):
        text = str(tensor).replace("torch.", "")
        values |= {f"value/{i}": tensor, f"text/{i}": as_bytes(text)}
    return values


def train(features: Tensor, labels: Tensor, steps: int) -> Tensors:
    """Trains in one process as lockstep-mlp does with --hidden 16,12 --batch-size 10 --seed 3."""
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
    # With 53 samples in batches of 10, the last batch has 3, so some of 4 or 8 ranks get no rows.
    torch.manual_seed(2)
    images = torch.randint(256, (53, 4, 5), dtype=torch.uint8)
    labels = images[:, 0, :4].argmax(1)
    values = {"images": images, "labels": labels}
    for name, steps in (("float32", 10), ("float64", 100)):
        weights = train(images.flatten(1).to(DTYPES[name]) / 255, labels, steps)
        values |= {f"{name}/{key}": weight for key, weight in weights.items()}
    return values


def dtype_values() -> Tensors:
    """Returns the same numbers in each type that a file may hold."""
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
        "ops": op_values(OPS),
        "random": random_values(),
        "optimizers": optimizer_values(),
        "training": training_values(),
        "dtypes": dtype_values(),
        "adam": adam_values(),
        "layers": layer_values(),
        "printed": printed_values(),
    }
    for name, values in tables.items():
        write_reference(name, values)


if __name__ == "__main__":
    main()
