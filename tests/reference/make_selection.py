"""Writes PyTorch's results for sorting, masks, sampling, class losses and averages of weights."""

import torch
import torch.nn.functional as F
from reference_file import op_values, write_reference
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

ROWS = torch.tensor([True, False, True])
CELLS = torch.tensor([[True, False, True], [False, True, True]])
LABELS = torch.tensor([0, 3, 1])
PIXELS = torch.tensor([[[0, 3], [1, 1]], [[2, 0], [3, 1]]])
WEIGHT = torch.tensor([0.5, 2, 1, 3], dtype=torch.float64)


def tied(table):
    return F.linear(F.embedding(torch.tensor([[2, 0], [2, 2]]), table), table)


# tests/autograd/ops/selection_test.cpp has a row of the same name for each.
SELECTION = {
    "sort": (lambda x: x.sort().values, [(2, 5)]),
    "sort_columns_down": (lambda x: x.sort(0, descending=True).values, [(3, 2, 2)]),
    "sort_empty": (lambda x: x.sort().values, [(0, 3)]),
    "topk": (lambda x: x.topk(2).values, [(2, 5)]),
    "topk_smallest": (lambda x: x.topk(2, 1, largest=False).values, [(2, 3, 2)]),
    "cumsum": (lambda x: x.cumsum(1), [(2, 3, 2)]),
    "cumsum_last": (lambda x: x.cumsum(-1), [(2, 4)]),
    "cumsum_empty": (lambda x: x.cumsum(1), [(0, 3)]),
    "mask_rows": (lambda x: x[ROWS], [(3, 2)]),
    "mask_cells": (lambda x: x[CELLS], [(2, 3, 2)]),
    "mask_elements": (lambda x: x[CELLS], [(2, 3)]),
    "mask_none": (lambda x: x[torch.zeros_like(ROWS)], [(3, 2)]),
    "tied_embedding": (tied, [(3, 2)]),
}

# tests/nn/class_losses_test.cpp has a row of the same name for each.
CLASS_LOSSES = {
    "nll": (lambda x: F.nll_loss(x, LABELS), [(3, 4)]),
    "nll_weighted": (lambda x: F.nll_loss(x, LABELS, WEIGHT, ignore_index=0), [(3, 4)]),
    "nll_sum": (lambda x: F.nll_loss(x, LABELS, WEIGHT, reduction="sum"), [(3, 4)]),
    "nll_pixels": (
        lambda x: F.nll_loss(x, PIXELS, WEIGHT, ignore_index=1, reduction="none"),
        [(2, 4, 2, 2)],
    ),
    "pixels": (lambda x: F.cross_entropy(x, PIXELS, WEIGHT, ignore_index=1), [(2, 4, 2, 2)]),
    "soft": (lambda x, t: F.cross_entropy(x, t.softmax(1)), [(3, 4), (3, 4)]),
    "soft_weighted": (
        lambda x, t: F.cross_entropy(x, t.softmax(1), WEIGHT, label_smoothing=0.2),
        [(2, 4, 2), (2, 4, 2)],
    ),
    "soft_each": (
        lambda x, t: F.cross_entropy(x, t.softmax(1), reduction="none"),
        [(3, 4), (3, 4)],
    ),
}


def draws():
    """The draws follow each other, so they also show how many random numbers each has used."""
    values = {}
    for name, dtype in (("float32", torch.float32), ("float64", torch.float64)):
        torch.manual_seed(2)
        weights = torch.rand(3, 50, dtype=dtype)
        for shape, given in (("matrix", weights), ("vector", weights[1])):
            for count in (1, 5):
                for replacement in (False, True):
                    key = f"{name}/{shape}/{count}/{int(replacement)}"
                    values[key] = given.multinomial(count, replacement)
    return values


def averages():
    values = {}
    for use_buffers in (False, True):
        torch.manual_seed(3)
        net = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
        average = AveragedModel(
            net, multi_avg_fn=get_ema_multi_avg_fn(0.8), use_buffers=use_buffers
        )
        for _ in range(4):
            net(torch.randn(5, 2))
            with torch.no_grad():
                for parameter in net.parameters():
                    parameter += torch.randn(parameter.shape)
            average.update_parameters(net)
        values |= {f"{int(use_buffers)}/{key}": x for key, x in average.state_dict().items()}
    return values


write_reference("selection", op_values(SELECTION))
write_reference("class_losses", op_values(CLASS_LOSSES))
write_reference("multinomial", draws())
write_reference("ema", averages())
