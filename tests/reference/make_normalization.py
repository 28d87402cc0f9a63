"""Writes the PyTorch values that the tests of the normalisations compare with."""

import torch
from reference_file import op_values, write_reference
from torch import nn
from torch.nn import functional as fn


def batch_norm(x, weight=None, bias=None):
    return fn.batch_norm(x, None, None, weight, bias, training=True)


def frozen_batch_norm(x, weight, bias):
    mean, variance = torch.tensor([[0.5, -1], [2, 0.25]], dtype=x.dtype)
    return fn.batch_norm(x, mean, variance, weight, bias)


def from_nhwc(x):
    return x.permute(0, 3, 1, 2)


# tests/autograd/ops/normalization_test.cpp has a row of the same name for each.
OPS = {
    "batch_norm": (batch_norm, [(2, 2, 1, 3), (2,), (2,)]),
    "batch_norm_channels_last": (
        lambda x, w, b: batch_norm(from_nhwc(x), w, b),
        [(2, 1, 2, 3), (3,), (3,)],
    ),
    "batch_norm_plain": (batch_norm, [(4, 2)]),
    "batch_norm_frozen": (frozen_batch_norm, [(2, 2, 1, 2), (2,), (2,)]),
    "group_norm": (lambda x, w, b: fn.group_norm(x, 2, w, b), [(2, 4, 2), (4,), (4,)]),
    "group_norm_channels_last": (
        lambda x, w: fn.group_norm(from_nhwc(x).contiguous(), 2, w, w * 0),
        [(2, 2, 1, 4), (4,)],
    ),
    "group_norm_plain": (lambda x: fn.group_norm(x, 1, eps=0.1), [(2, 3)]),
    "layer_norm_matrices": (
        lambda x, w, b: fn.layer_norm(x, (2, 2), w, b),
        [(2, 2, 2), (2, 2), (2, 2)],
    ),
    "layer_norm_bias_only": (lambda x, b: fn.layer_norm(x, (9,), None, b), [(2, 9), (9,)]),
    "rms_norm": (lambda x, w: fn.rms_norm(x, (9,), w, 1e-3), [(2, 9), (9,)]),
    "rms_norm_plain": (lambda x: fn.rms_norm(x, (2, 2)), [(2, 2, 2)]),
    "rms_norm_no_rows": (lambda x, w: fn.rms_norm(x, (4,), w), [(0, 4), (4,)]),
    "gelu_tanh": (lambda x: fn.gelu(x * 3, approximate="tanh"), [(19,)]),
}


def layer_values():
    """Each layer's results on two batches in training, and then on a third in evaluation."""
    layers = {
        "BatchNorm2d": nn.BatchNorm2d(4, eps=1e-3, momentum=0.3),
        "untracked": nn.BatchNorm2d(4, affine=False, track_running_stats=False),
        "GroupNorm": nn.GroupNorm(2, 4),
        "RMSNorm": nn.RMSNorm(3),
    }
    torch.manual_seed(2)
    batches = torch.randn(3, 2, 4, 2, 3).double() * 2 + 1
    values = {"batches": batches}
    for name, layer in layers.items():
        layer.double()
        outputs = [layer.train(i < 2)(batch) for i, batch in enumerate(batches)]
        values[f"{name}/output"] = torch.stack(outputs)
        values |= {f"{name}/{key}": value for key, value in layer.state_dict().items()}
    return values


write_reference("normalization", op_values(OPS))
write_reference("normalization_layers", layer_values())
