"""The inputs and the ops of ops/table.cpp, in PyTorch. The inputs are the same numbers."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor


def arranged(values: Tensor, order: str) -> Tensor:
    if order == "contiguous":
        return values
    if order == "broadcast":
        return values[:1].clone()
    if values.dim() == 4:
        return values.contiguous(memory_format=torch.channels_last)
    return values.mT.contiguous().mT


def uniform(*shape: int) -> Tensor:
    return torch.rand(shape) * 4 - 2


class Inputs:
    def __init__(self, is_large: bool, order: str) -> None:
        self.rows, self.columns = rows, columns = matrix = (1024, 768) if is_large else (32, 24)
        batch = (12, 64, 32, 32) if is_large else (3, 4, 8, 8)
        heads = (4, 12, 256, 64) if is_large else (2, 3, 16, 8)
        channels = batch[1]
        self.leaves: list[Tensor] = []

        def leaf(numbers: Tensor) -> Tensor:
            self.leaves.append(numbers.detach().requires_grad_())
            return self.leaves[-1]

        def first(numbers: Tensor) -> Tensor:
            stored = arranged(numbers, order)
            stored = leaf(stored) if stored.dtype == torch.float32 else stored
            return stored.expand(numbers.shape) if order == "broadcast" else stored

        torch.manual_seed(0)
        self.x = first(uniform(*matrix))
        self.positive = first(torch.rand(matrix) + 0.5)
        self.flags = first(torch.rand(matrix) < 0.5)
        self.signs = first(torch.where(torch.rand(matrix) < 0.5, 1.0, -1.0)).detach()
        self.images = first(uniform(*batch))
        self.sequences = first(uniform(*batch).flatten(2))
        self.queries = (
            leaf(uniform(*heads).transpose(1, 2).contiguous().transpose(1, 2))
            if order == "transposed"
            else first(uniform(*heads))
        )
        self.y = leaf(uniform(*matrix))
        self.weight = leaf(uniform(columns, columns))
        self.bias = leaf(uniform(columns))
        self.kernel = leaf(uniform(channels, channels, 3, 3))
        self.channel_scale = leaf(uniform(channels))
        self.channel_shift = leaf(uniform(channels))
        self.keys = leaf(uniform(*heads))
        self.values = leaf(uniform(*heads))
        self.probabilities = torch.rand(matrix)
        self.target = torch.rand(matrix)
        self.mask = torch.rand(matrix) < 0.5
        self.labels = torch.randint(columns, (rows,))
        self.row_index = torch.randint(rows, (rows,))
        self.element_index = torch.randint(columns, matrix)
        self.batch_norm1d = torch.nn.BatchNorm1d(columns)
        self.batch_norm2d = torch.nn.BatchNorm2d(channels)
        self.leaves += [*self.batch_norm1d.parameters(), *self.batch_norm2d.parameters()]


OPS: dict[str, Callable[[Inputs], Tensor]] = {
    "neg": lambda i: -i.x,
    "relu": lambda i: i.x.relu(),
    "exp": lambda i: i.x.exp(),
    "square": lambda i: i.x.square(),
    "abs": lambda i: i.x.abs(),
    "sin": lambda i: i.x.sin(),
    "cos": lambda i: i.x.cos(),
    "tanh": lambda i: i.x.tanh(),
    "sigmoid": lambda i: i.x.sigmoid(),
    "log": lambda i: i.positive.log(),
    "sqrt": lambda i: i.positive.sqrt(),
    "gelu": lambda i: F.gelu(i.x),
    "gelu_tanh": lambda i: F.gelu(i.x, approximate="tanh"),
    "silu": lambda i: F.silu(i.x),
    "softplus": lambda i: F.softplus(i.x),
    "leaky_relu": lambda i: F.leaky_relu(i.x),
    "add": lambda i: i.x + i.y,
    "sub": lambda i: i.x - i.y,
    "mul": lambda i: i.x * i.y,
    "div": lambda i: i.y / i.positive,
    "mul(number)": lambda i: i.x * 0.5,
    "pow(3)": lambda i: i.x.pow(3),
    "pow(-0.5)": lambda i: i.positive.pow(-0.5),
    "pow(1.7)": lambda i: i.positive.pow(1.7),
    "pow(tensor)": lambda i: i.positive.pow(i.y),
    "maximum": lambda i: i.x.maximum(i.y),
    "minimum": lambda i: i.x.minimum(i.y),
    "clamp": lambda i: i.x.clamp(-1, 1),
    "clamp_min": lambda i: i.x.clamp_min(0.5),
    "clamp_max": lambda i: i.x.clamp_max(0.5),
    "where": lambda i: torch.where(i.mask, i.x, i.y),
    "masked_fill": lambda i: i.x.masked_fill(i.mask, 2),
    "eq": lambda i: i.x == i.y,
    "ne": lambda i: i.x != i.y,
    "lt": lambda i: i.x < i.y,
    "le": lambda i: i.x <= i.y,
    "and": lambda i: i.flags & i.mask,
    "or": lambda i: i.flags | i.mask,
    "not": lambda i: ~i.flags,
    "isnan": lambda i: i.x.isnan(),
    "isfinite": lambda i: i.x.isfinite(),
    "any": lambda i: i.flags.any(),
    "all": lambda i: i.flags.all(),
    "equal": lambda i: torch.tensor(i.x.equal(i.x.detach())),
    "allclose": lambda i: torch.tensor(i.x.allclose(i.y)),
    "+=": lambda i: i.target.add_(i.signs),
    "-=": lambda i: i.target.sub_(i.signs),
    "*=": lambda i: i.target.mul_(i.signs),
    "/=": lambda i: i.target.div_(i.signs),
    "copy_": lambda i: i.target.copy_(i.signs),
    "fill_": lambda i: i.target.fill_(2),
    "clone": lambda i: i.x.clone(memory_format=torch.contiguous_format),
    "to(float64)": lambda i: i.x.double(),
    "to(bfloat16)": lambda i: i.x.bfloat16(),
    "cat(0)": lambda i: torch.cat([i.x, i.y], 0),
    "cat(1)": lambda i: torch.cat([i.x, i.y], 1),
    "stack": lambda i: torch.stack([i.x, i.y]),
    "reshape": lambda i: i.x.reshape(i.columns, -1),
    "flatten": lambda i: i.x.flatten(),
    "unsqueeze": lambda i: i.x.unsqueeze(0),
    "expand": lambda i: i.x.expand(2, i.rows, i.columns),
    "permute": lambda i: i.x.permute(1, 0),
    "transpose": lambda i: i.x.transpose(0, 1),
    "slice": lambda i: i.x[:, 2:-2],
    "select": lambda i: i.x.select(1, 2),
    "chunk": lambda i: i.x.chunk(3, 1)[1],
    "index_select(0)": lambda i: i.x.index_select(0, i.row_index),
    "index_select(1)": lambda i: i.x.index_select(1, i.labels),
    "embedding": lambda i: F.embedding(i.row_index, i.x),
    "gather": lambda i: i.x.gather(1, i.element_index),
    "x[mask]": lambda i: i.x[i.mask],
    "tril": lambda i: i.x.tril(),
    "triu": lambda i: i.x.triu(),
    "pad": lambda i: F.pad(i.images, (1, 1, 1, 1)),
    "pad(reflect)": lambda i: F.pad(i.images, (2, 2, 2, 2), "reflect"),
    "sum": lambda i: i.x.sum(),
    "mean": lambda i: i.x.mean(),
    "var": lambda i: i.x.var(),
    "max": lambda i: i.x.max(),
    "min": lambda i: i.x.min(),
    "argmax": lambda i: i.x.argmax(),
    "sum(0)": lambda i: i.x.sum(0),
    "sum(1)": lambda i: i.x.sum(1),
    "mean(1)": lambda i: i.x.mean(1),
    "var(0)": lambda i: i.x.var(0),
    "var(1)": lambda i: i.x.var(1),
    "std(1)": lambda i: i.x.std(1),
    "argmax(0)": lambda i: i.x.argmax(0),
    "argmin(1)": lambda i: i.x.argmin(1),
    "cumsum(0)": lambda i: i.x.cumsum(0),
    "cumsum(1)": lambda i: i.x.cumsum(1),
    "softmax(0)": lambda i: i.x.softmax(0),
    "softmax(1)": lambda i: i.x.softmax(1),
    "log_softmax(1)": lambda i: i.x.log_softmax(1),
    "max(1)": lambda i: i.x.max(1).values,
    "min(0)": lambda i: i.x.min(0).values,
    "sort": lambda i: i.x.sort(stable=True).values,
    "topk": lambda i: i.x.topk(5).values,
    "matmul": lambda i: i.x @ i.weight,
    "matmul(vector)": lambda i: i.x @ i.bias,
    "matmul(batches)": lambda i: i.queries @ i.keys.transpose(2, 3),
    "linear": lambda i: F.linear(i.x, i.weight, i.bias),
    "attention": lambda i: F.scaled_dot_product_attention(
        i.queries, i.keys, i.values, is_causal=True
    ),
    "conv1d": lambda i: F.conv1d(i.sequences, i.kernel.select(2, 0), padding=1),
    "conv2d": lambda i: F.conv2d(i.images, i.kernel, i.channel_shift, padding=1),
    "conv_transpose2d": lambda i: F.conv_transpose2d(i.images, i.kernel, padding=1),
    "max_pool2d": lambda i: F.max_pool2d(i.images, 2),
    "avg_pool2d": lambda i: F.avg_pool2d(i.images, 2),
    "adaptive_max_pool2d": lambda i: F.adaptive_max_pool2d(i.images, 3),
    "adaptive_avg_pool2d": lambda i: F.adaptive_avg_pool2d(i.images, 1),
    "interpolate": lambda i: F.interpolate(i.images, scale_factor=2),
    "interpolate(bilinear)": lambda i: F.interpolate(i.images, scale_factor=2, mode="bilinear"),
    "layer_norm": lambda i: F.layer_norm(i.x, (i.columns,), i.bias, i.bias),
    "rms_norm": lambda i: F.rms_norm(i.x, (i.columns,), i.bias),
    "group_norm": lambda i: F.group_norm(i.images, 4, i.channel_scale, i.channel_shift),
    "BatchNorm1d": lambda i: i.batch_norm1d(i.x),
    "BatchNorm2d": lambda i: i.batch_norm2d(i.images),
    "cross_entropy": lambda i: F.cross_entropy(i.x, i.labels),
    "nll_loss": lambda i: F.nll_loss(i.x, i.labels),
    "cross_entropy(soft)": lambda i: F.cross_entropy(i.x, i.probabilities),
    "bce_with_logits": lambda i: F.binary_cross_entropy_with_logits(i.x, i.probabilities),
    "mse_loss": lambda i: F.mse_loss(i.x, i.probabilities),
    "l1_loss": lambda i: F.l1_loss(i.x, i.probabilities),
    "dropout": lambda i: F.dropout(i.x, 0.1),
    "multinomial": lambda i: i.positive.multinomial(1),
    "rand": lambda i: torch.rand(i.rows, i.columns),
    "randn": lambda i: torch.randn(i.rows, i.columns),
    "randint": lambda i: torch.randint(100, (i.rows, i.columns)),
    "randperm": lambda i: torch.randperm(i.rows * i.columns),
    "zeros": lambda i: torch.zeros(i.rows, i.columns),
    "arange": lambda i: torch.arange(i.rows * i.columns),
    "eye": lambda i: torch.eye(i.rows),
}
