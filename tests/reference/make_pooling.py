"""Writes PyTorch's values for tests/autograd/ops/pooling_test.cpp."""

from reference_file import op_values, write_reference
from torch.nn import functional as fn

IMAGES = (2, 2, 5, 4)
ONE = (1, 2, 4, 5)


def resize(**options):
    return lambda x: fn.interpolate(x, **options)


OPS = {
    "max": (lambda x: fn.max_pool2d(x, 2), [IMAGES]),
    "max_overlapping": (lambda x: fn.max_pool2d(x, 3, 2, 1), [ONE]),
    "max_dilated": (lambda x: fn.max_pool2d(x, (2, 3), (1, 2), 1, 2, True), [ONE]),
    "max_unbatched": (lambda x: fn.max_pool2d(x, 2, 3, 1, 1, True), [(2, 5, 4)]),
    "avg": (lambda x: fn.avg_pool2d(x, 2), [IMAGES]),
    "avg_ceil": (lambda x: fn.avg_pool2d(x, 3, 2, 1, True), [ONE]),
    "avg_without_padding": (lambda x: fn.avg_pool2d(x, (3, 2), 1, 1, False, False), [(2, 3, 3)]),
    "adaptive_avg": (lambda x: fn.adaptive_avg_pool2d(x, (3, 7)), [ONE]),
    "adaptive_avg_global": (lambda x: fn.adaptive_avg_pool2d(x, 1), [ONE]),
    "adaptive_max": (lambda x: fn.adaptive_max_pool2d(x, (5, 3)), [ONE]),
    "pad_constant": (lambda x: fn.pad(x, (2, -1, 0, 1), value=1.5), [(2, 2, 3)]),
    "pad_reflect": (lambda x: fn.pad(x, (3, -2, 1, 2), "reflect"), [(1, 1, 3, 4)]),
    "pad_replicate": (lambda x: fn.pad(x, (2, 1, -1, 2), "replicate"), [(1, 1, 3, 4)]),
    "pad_circular": (lambda x: fn.pad(x, (2, -1, 1, 3), "circular"), [(1, 1, 3, 4)]),
    "nearest": (resize(scale_factor=2), [(2, 2, 2, 2)]),
    "nearest_size": (resize(size=(7, 3)), [ONE]),
    "bilinear": (resize(size=(7, 3), mode="bilinear"), [ONE]),
    "bilinear_much_larger": (resize(size=(2, 21), mode="bilinear"), [(1, 1, 2, 3)]),
    "bilinear_factor": (resize(scale_factor=(0.6, 1.7), mode="bilinear"), [ONE]),
    "bilinear_corners": (resize(size=(3, 8), mode="bilinear", align_corners=True), [ONE]),
}

write_reference("pooling", op_values(OPS))
