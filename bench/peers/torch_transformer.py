"""The GPT of examples/gpt in PyTorch, with its fused attention and its fused AdamW."""

from collections.abc import Callable

import torch
from torch import nn
from torch.nn.functional import cross_entropy, dropout, linear, scaled_dot_product_attention

ALPHABET, CONTEXT, WIDTH, HEADS, BLOCKS, DROPOUT = 65, 32, 64, 4, 2, 0.1

Layer = Callable[[torch.Tensor], torch.Tensor]


def make_block(layers: nn.ModuleList) -> Layer:
    qkv = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
    out = nn.Linear(WIDTH, WIDTH)
    mlp = nn.Sequential(
        nn.LayerNorm(WIDTH),
        nn.Linear(WIDTH, 4 * WIDTH),
        nn.GELU("tanh"),
        nn.Linear(4 * WIDTH, WIDTH),
    )
    layers.extend([qkv, out, mlp])

    def block(x: torch.Tensor) -> torch.Tensor:
        q, k, v = qkv(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        heads = scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + dropout(out(heads.transpose(1, 2).flatten(2)), DROPOUT)
        return x + dropout(mlp(x), DROPOUT)

    return block


def transformer_step(rows: int, device: str, capturable: bool = False) -> Callable[[], None]:
    tokens, places = nn.Embedding(ALPHABET, WIDTH), nn.Embedding(CONTEXT, WIDTH)
    norm = nn.LayerNorm(WIDTH)
    for table in (tokens, places):
        nn.init.normal_(table.weight, std=0.02)
    layers = nn.ModuleList([tokens, places, norm])
    blocks = [make_block(layers) for _ in range(BLOCKS)]
    parameters = list(layers.to(device).parameters())
    optimizer = torch.optim.AdamW(parameters, lr=3e-3, fused=True, capturable=capturable)
    characters, targets = torch.randint(ALPHABET, (2, rows, CONTEXT), device=device)

    def step() -> None:
        optimizer.zero_grad()
        x = tokens(characters) + places(torch.arange(CONTEXT, device=device))
        for block in blocks:
            x = block(x)
        logits = linear(norm(x), tokens.weight)
        torch.autograd.backward(cross_entropy(logits.flatten(0, 1), targets.flatten()))
        nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        optimizer.step()

    return step
