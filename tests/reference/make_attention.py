"""Writes PyTorch's results for the tests of attention and of MultiheadAttention."""

import torch
from reference_file import op_values, write_reference
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as attention


def pattern(*shape):
    """A bool mask that is false at every third element."""
    return (torch.arange(torch.Size(shape).numel()) % 3 != 1).view(shape)


def without_second_row(q, k, v):
    return attention(q, k, v, (torch.arange(3) != 1).view(3, 1))


SMALL = [(2, 2, 3, 2), (2, 2, 4, 2), (2, 2, 4, 3)]
OPS = {
    "plain": (attention, SMALL),
    "matrices": (lambda q, k, v: attention(q, k, v, scale=0.3), [(3, 2), (4, 2), (4, 1)]),
    "causal": (
        lambda k, q, v: attention(q, k, v, is_causal=True),
        [(2, 4, 2), (2, 3, 2), (2, 4, 2)],
    ),
    "causal_tall": (lambda k, q, v: attention(q, k, v, is_causal=True), [(2, 2), (4, 2), (2, 2)]),
    "bool_mask": (lambda q, k, v: attention(q, k, v, pattern(2, 1, 1, 4)), SMALL),
    "masked_row": (without_second_row, [(3, 2), (4, 2), (4, 2)]),
    "bias": (attention, [*SMALL, (2, 3, 4)]),
    "bias_of_keys": (attention, [*SMALL, (2, 1, 1, 4)]),
    "grouped": (
        lambda q, k, v: attention(q, k, v, enable_gqa=True),
        [(2, 4, 2, 2), (2, 2, 3, 2), (2, 2, 3, 1)],
    ),
    "broadcast": (attention, [(2, 2, 1, 2, 2), (2, 2, 3, 2), (3, 2), (2, 1, 1, 2, 3)]),
    "no_rows": (attention, [(0, 2, 3, 2), (0, 2, 4, 2), (0, 2, 4, 3)]),
    "no_keys": (lambda k, q, v: attention(q, k, v), [(2, 0, 2), (2, 3, 2), (2, 0, 3)]),
}


def layer_values(name, options, shapes, **masks):
    """Returns a new layer's weights, and its results and gradients once its biases are not 0."""
    torch.manual_seed(2)
    layer = torch.nn.MultiheadAttention(4, 2, **options)
    values = {f"initial/{key}": value.clone() for key, value in layer.state_dict().items()}
    layer.double()
    for parameter in layer.parameters():
        parameter.data.normal_()
    inputs = [torch.randn(shape).double() for shape in shapes]
    query, key, value = (inputs + inputs[-1:] * 2)[:3]
    output, weights = layer(query, key, value, **masks)
    output.square().sum().backward()
    values |= {f"state/{key}": value for key, value in layer.state_dict().items()}
    values |= {f"grad/{key}": value.grad for key, value in layer.named_parameters()}
    values |= {f"input{i}": x for i, x in enumerate(inputs)}
    values |= {"output": output, "weights": weights} | masks
    return {f"{name}/{key}": value for key, value in values.items()}


def layers():
    padding = torch.tensor([[False, False, True], [False, False, False]])
    return (
        layer_values("self", {}, [(3, 2, 4)], key_padding_mask=padding, attn_mask=~pattern(3, 3))
        | layer_values(
            "cross",
            {"batch_first": True, "bias": False},
            [(2, 2, 4), (2, 3, 4)],
            key_padding_mask=torch.randn(2, 3).double(),
            attn_mask=torch.randn(4, 2, 3).double(),
        )
        | layer_values(
            "unbatched",
            {"kdim": 3, "vdim": 5},
            [(2, 4), (3, 3), (3, 5)],
            key_padding_mask=padding[0],
            attn_mask=torch.randn(2, 2, 3).double(),
        )
    )


with sdpa_kernel(SDPBackend.MATH):
    write_reference("attention", op_values(OPS))
torch.manual_seed(3)
write_reference("multihead_attention", layers())
