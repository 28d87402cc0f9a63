"""The models of models.cpp in PyTorch, with its fused attention and its fused optimizers.

Usage: torch_models.py contiguous|channels-last ARGUMENTS_OF_MODEL_BENCH
In place of eager or graph, `compiled` passes the model and its loss to torch.compile.
The weights and the batch are drawn in the same order as there, so they are the same numbers.
"""

import math
import re
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from serving import seconds_for
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, gelu, linear, scaled_dot_product_attention
from torch_graph import captured


def conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)


def small_cnn(w: int) -> nn.Module:
    return nn.Sequential(
        *(conv(1, w, 3), nn.MaxPool2d(2), nn.BatchNorm2d(w), nn.ReLU(True)),
        *(conv(w, 2 * w, 3), nn.MaxPool2d(2), nn.BatchNorm2d(2 * w), nn.ReLU(True)),
        *(conv(2 * w, 4 * w, 3), nn.BatchNorm2d(4 * w), nn.ReLU(True)),
        *(nn.AdaptiveAvgPool2d(7), nn.Flatten(), nn.Linear(4 * w * 49, 8 * w), nn.ReLU(True)),
        *(nn.Dropout(0.2), nn.Linear(8 * w, 10)),
    )


def conv_and_norm(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
    layer = conv(inputs, outputs, kernel, stride)
    nn.init.normal_(layer.weight, 0, math.sqrt(2 / (outputs * kernel * kernel)))
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class ResidualBlock(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = conv_and_norm(inputs, outputs, 3, stride)
        self.second = conv_and_norm(outputs, outputs, 3, 1)
        self.shortcut = conv_and_norm(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x).relu_()).add_(self.shortcut(x)).relu_()


def resnet18(width: int) -> nn.Module:
    layers = [conv_and_norm(3, width, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)]
    for stage in range(4):
        out, stride = width << stage, 2 if stage else 1
        layers += [ResidualBlock(out // stride, out, stride), ResidualBlock(out, out, 1)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8 * width, 1000))


class GptBlock(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = max(1, width // 64)
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.attention_out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp_in, self.mlp_out = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(self.norm1(x)).chunk(3, -1)
        q, k, v = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        heads = scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.attention_out(heads.transpose(1, 2).flatten(2))
        return x + self.mlp_out(gelu(self.mlp_in(self.norm2(x)), approximate="tanh"))


class Gpt(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, layers: int, vocabulary: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(1024, width)
        self.blocks = nn.Sequential(*(GptBlock(width) for _ in range(layers)), nn.LayerNorm(width))
        torch.manual_seed(0)  # Lockstep draws only the weights below.
        for name, parameter in self.named_parameters():
            if parameter.dim() == 1:
                nn.init.constant_(parameter, 0 if name.endswith("bias") else 1)
            else:
                sums = 2 * layers if name.endswith("_out.weight") else 1
                nn.init.normal_(parameter, 0, 0.02 / math.sqrt(sums))

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.tokens(tokens) + self.positions(torch.arange(tokens.size(1), device=tokens.device))
        return linear(self.blocks(x), self.tokens.weight)


def make_model_and_batch(name: str, sizes: list[int]) -> tuple[nn.Module, Tensor, Tensor]:
    torch.manual_seed(0)
    if name == "gpt2":
        batch, vocabulary = sizes[:2], sizes[4]
        return Gpt(*sizes[2:]), torch.randint(vocabulary, batch), torch.randint(vocabulary, batch)
    rows, side, width = sizes
    make, channels, classes = (small_cnn, 1, 10) if name == "cnn" else (resnet18, 3, 1000)
    return make(width), torch.rand(rows, channels, side, side), torch.randint(classes, (rows,))


def peak_megabytes(device: str) -> float:
    if device == "cuda":
        return float(torch.cuda.max_memory_reserved()) / 1e6
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def main() -> None:
    layout, device, work, launch, precision, name, *sizes = sys.argv[1:]
    torch.set_flush_denormal(True)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False  # Lockstep's float32 is strict too.
    # An optimizer imports more of PyTorch. Make one now, so that this counts as start-up.
    torch.optim.SGD([torch.zeros(1)])
    at_start = peak_megabytes(device)

    model, x, y = (part.to(device) for part in make_model_and_batch(name, list(map(int, sizes))))
    if layout == "channels-last":
        model, x = (part.to(memory_format=torch.channels_last) for part in (model, x))
    optimizer = (
        torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9, fused=True)
        if name == "resnet18"
        else torch.optim.AdamW(model.parameters(), 1e-4, fused=True, capturable=launch == "graph")
    )

    def plain_loss() -> Tensor:
        return cross_entropy(model(x).flatten(0, -2), y.flatten())

    find_loss = torch.compile(plain_loss) if launch == "compiled" else plain_loss

    def step() -> Tensor:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, precision == "bf16", cache_enabled=False):
            loss = find_loss()
        loss.backward()
        optimizer.step()
        return loss

    def wait(flag: bool) -> bool:
        if device == "cuda":
            torch.cuda.synchronize()
        return flag

    if work == "losses":
        model.train(name != "cnn")
        print(*(step().item() for _ in range(5)))
        return
    timed: Callable[[], object] = captured(step) if launch == "graph" else step
    print(seconds_for(timed, wait, is_brief=device == "cpu"), peak_megabytes(device), at_start)


if __name__ == "__main__":
    main()
