"""Writes PyTorch's values for tests/examples/cnn/resnet_test.cpp.

It needs timm, and the published weights in $LOCKSTEP_WEIGHTS/resnet18.a1_in1k.
"""

import os
from pathlib import Path

import timm
import torch
import torchvision
from PIL import Image
from reference_file import write_reference
from safetensors.torch import load_file
from torch import nn

STEPS = 10
CLASSES = 3


def narrow_resnet(width):
    """Returns torchvision's ResNet-18 with fewer channels, random weights and 5 classes."""
    net = torchvision.models.resnet18()
    net.inplanes = width
    net.conv1 = nn.Conv2d(3, width, 7, 2, 3, bias=False)
    net.bn1 = nn.BatchNorm2d(width)
    for i in range(4):
        block = torchvision.models.resnet.BasicBlock
        setattr(net, f"layer{i + 1}", net._make_layer(block, width << i, 2, 1 if i == 0 else 2))
    net.fc = nn.Linear(8 * width, 5)
    net(torch.randn(4, 3, 64, 64))  # This gives the batch norms running statistics.
    return net


def prepared(pictures, size):
    transform = timm.data.create_transform(size, crop_pct=0.95, interpolation="bicubic")
    return torch.stack([transform(Image.fromarray(p.permute(1, 2, 0).numpy())) for p in pictures])


def fine_tuning_losses(net, pictures):
    torch.manual_seed(0)
    net.fc = nn.Linear(net.fc.in_features, CLASSES)
    net.train()
    # With larger steps, a rounding error grows so fast that PyTorch's own losses change by over
    # 1e-3 if the same pictures come in another order.
    optimizer = torch.optim.AdamW(net.parameters(), lr=1e-5)
    x, y = prepared(pictures, 64), torch.arange(len(pictures)) % CLASSES
    losses = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(net(x), y, label_smoothing=0.1)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses)


def main():
    torch.manual_seed(1)
    pictures = torch.randint(256, (9, 3, 6, 8), dtype=torch.uint8)
    narrow = narrow_resnet(2)
    values = {"pictures": pictures}
    values |= {f"narrow-weights/{k}": v.clone() for k, v in narrow.state_dict().items()}
    published = timm.create_model("resnet18")
    folder = Path(os.environ["LOCKSTEP_WEIGHTS"]) / "resnet18.a1_in1k"
    published.load_state_dict(load_file(folder / "model.safetensors"))
    for name, net in {"narrow": narrow, "published": published}.items():
        values[f"{name}/logits"] = net.eval()(prepared(pictures[:2], 224))
        values[f"{name}/losses"] = fine_tuning_losses(net, pictures)
        print(name, values[f"{name}/losses"])
    write_reference("cnn", values)


if __name__ == "__main__":
    main()
