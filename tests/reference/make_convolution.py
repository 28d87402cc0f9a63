"""Writes PyTorch's results for the convolutions and their layers."""

import torch
import torch.nn.functional as F
from reference_file import op_values, write_reference
from torch import nn

OPS = {
    "conv1d": (F.conv1d, [(2, 2, 5), (3, 2, 2), (3,)]),
    "conv1d_options": (lambda x, w: F.conv1d(x, w, None, 2, 3, 2, 2), [(1, 4, 6), (2, 2, 3)]),
    "conv1d_unbatched": (F.conv1d, [(2, 4), (1, 2, 3), (1,)]),
    "conv2d": (lambda x, w, b: F.conv2d(x, w, b, padding=1), [(2, 1, 3, 3), (2, 1, 3, 3), (2,)]),
    "conv2d_options": (
        lambda x, w, b: F.conv2d(x, w, b, (2, 1), (0, 2), (1, 2)),
        [(1, 2, 5, 2), (2, 2, 2, 3), (2,)],
    ),
    "conv2d_pointwise": (lambda x, w: F.conv2d(x, w, stride=2), [(1, 2, 3, 4), (3, 2, 1, 1)]),
    "conv2d_depthwise": (
        lambda x, w, b: F.conv2d(x, w, b, groups=2),
        [(1, 2, 3, 3), (4, 1, 2, 2), (4,)],
    ),
    "conv2d_unbatched": (F.conv2d, [(2, 2, 3), (1, 2, 2, 2), (1,)]),
    "conv_transpose2d": (F.conv_transpose2d, [(2, 2, 2, 2), (2, 1, 2, 3), (1,)]),
    "conv_transpose2d_options": (
        lambda x, w, b: F.conv_transpose2d(x, w, b, (2, 3), (1, 0), (1, 2), 2),
        [(1, 2, 2, 2), (2, 2, 3, 1), (4,)],
    ),
    "conv_transpose2d_dilated": (
        lambda x, w: F.conv_transpose2d(x, w, output_padding=1, dilation=2),
        [(1, 2, 2), (1, 2, 2, 2)],
    ),
}


def layer_values():
    torch.manual_seed(3)
    layers = {
        "conv1d": (nn.Conv1d(4, 2, 3, 2, 1, 2, 2), (2, 4, 7)),
        "conv2d": (nn.Conv2d(2, 4, (3, 2), (2, 1), (1, 0), (1, 2), 2), (1, 2, 4, 5)),
        "no_bias": (nn.Conv2d(1, 2, 2, bias=False), (1, 1, 3, 3)),
        "transposed": (nn.ConvTranspose2d(2, 6, (2, 3), 3, 1, (2, 0), 2, True, 2), (1, 2, 2, 1)),
    }
    values = {}
    for name, (layer, shape) in layers.items():
        x = torch.randn(shape)
        values |= {f"{name}/state/{key}": value for key, value in layer.state_dict().items()}
        values |= {f"{name}/input": x, f"{name}/output": layer(x)}
    return values


write_reference("convolution", op_values(OPS))
write_reference("convolution_layers", layer_values())
