"""Draws small image files, and stores what Pillow and torchvision make of them.

The files are also the seeds of the fuzzer.
"""

import struct
import zlib
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from reference_file import write_reference
from torchvision import transforms
from torchvision.transforms import functional

FILES = Path(__file__).parent.parent / "fuzz/seeds/image"
FILES.mkdir(exist_ok=True)
random = np.random.default_rng(0)


def noise(*shape):
    return random.integers(0, 256, shape, dtype=np.uint8)


def channels_first(image):
    return functional.pil_to_tensor(image)


def write_png(name, pixels, depth, passes):
    """Writes the kinds of RGB file that Pillow cannot."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = b"".join(b"\0" + row.tobytes() for part in passes for row in part if row.size)
    header = struct.pack(">II5B", pixels.shape[1], pixels.shape[0], depth, 2, 0, 0, len(passes) > 1)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    (FILES / name).write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))


rgba = Image.fromarray(noise(5, 7, 4))
rgb = rgba.convert("RGB")
for mode in ("1", "L", "LA", "P", "RGB", "RGBA"):
    (rgb if mode == "P" else rgba).convert(mode).save(FILES / f"{mode.lower()}.png")
rgba.quantize(9).save(FILES / "palette-alpha.png")
rgb.save(FILES / "colour-key.png", transparency=rgb.getpixel((1, 1)))
Image.fromarray(noise(5, 14).view(np.uint16)).save(FILES / "grey16.png")
deep = noise(5, 7, 6)
write_png("rgb16.png", deep, 16, [deep])
pixels = noise(9, 10, 3)
ADAM7 = [
    (0, 8, 0, 8),
    (0, 8, 4, 8),
    (4, 8, 0, 4),
    (0, 4, 2, 4),
    (2, 4, 0, 2),
    (0, 2, 1, 2),
    (1, 2, 0, 1),
]
write_png("interlaced.png", pixels, 8, [pixels[y::dy, x::dx] for y, dy, x, dx in ADAM7])

for mode in ("L", "RGB"):
    rgb.convert(mode).save(FILES / f"{mode.lower()}.jpg")
Image.frombytes("CMYK", rgba.size, rgba.tobytes()).save(FILES / "cmyk.jpg")
Image.fromarray(noise(16, 24, 3)).save(FILES / "progressive.jpg", progressive=True)
for orientation in range(1, 9):
    exif = Image.Exif()
    exif.endian = "<>"[orientation % 2]
    exif[0x10F], exif[0x112] = "make", orientation
    rgb.save(FILES / f"exif{orientation}.png", exif=exif)
    if orientation == 6:
        Image.fromarray(noise(70, 3, 3)).save(FILES / "exif6.jpg", exif=exif)

values = {}
for file in sorted(FILES.iterdir()):
    image = ImageOps.exif_transpose(Image.open(file))
    if image.mode == "I;16":  # Pillow's conversion would clip the values instead of scaling them.
        image = Image.fromarray((np.array(image) >> 8).astype(np.uint8))
    image = image.convert("RGBA")
    on_white = Image.new("RGB", image.size, "white")
    on_white.paste(image, mask=image)
    values[f"rgb/{file.name}"] = channels_first(on_white)
    values[f"gray/{file.name}"] = channels_first(on_white.convert("L"))
values["without_alpha"] = channels_first(rgb)
halved = Image.open(FILES / "progressive.jpg")
halved.draft("RGB", (8, 8))
values["halved"] = channels_first(halved)
write_reference("images", values)

image = Image.fromarray(noise(17, 26, 3))
values = {"image": channels_first(image)}
for name in ("bilinear", "bicubic"):
    mode = transforms.InterpolationMode(name)
    for key, size in {"shorter": 7, "mixed": (21, 5), "wider": (3, 40)}.items():
        values[f"{name}/{key}"] = channels_first(functional.resize(image, size, mode))
    values[f"{name}/float"] = functional.resize(functional.to_tensor(image), (6, 9), mode)
values["centre"] = channels_first(functional.center_crop(image, (4, 7)))
values["centre_padded"] = channels_first(functional.center_crop(image, (20, 5)))
augment = transforms.Compose(
    [
        transforms.RandomCrop((16, 24), padding=(3, 2), fill=(9, 9, 9)),
        transforms.RandomResizedCrop((3, 4)),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.4)),
    ]
)
torch.manual_seed(0)
values["augmented"] = torch.stack([augment(image) for _ in range(12)])
values["no_fit"] = channels_first(transforms.RandomResizedCrop(4, (2, 3), (0.5, 0.6))(image))
write_reference("transforms", values)
