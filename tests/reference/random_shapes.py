"""Compares convolution, pooling and attention with PyTorch, on random shapes and options.

It needs bench/requirements.txt and the program random-shapes. `./run test --long shapes` gets
both. The exit status is 1 if a value or a gradient differs, or if only one side rejects a case.

The program reads a safetensors file with the tensors CASE/inputI and CASE/seed, which is the
output's gradient. The metadata has each case's op and settings. It writes CASE/output and
CASE/gradI, and puts the message of each case that it rejects in the metadata.
"""

import argparse
import math
import random
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch.nn.attention import SDPBackend, sdpa_kernel

# PyTorch always computes in float64. An error is relative to the tensor's largest element, or
# absolute where that is below 1.
TOLERANCES = {torch.float32: 1e-5, torch.float64: 1e-13}
CASES_PER_FILE = 100


@dataclass
class Case:
    op: str
    inputs: list
    settings: list  # In the order of PyTorch's arguments.
    rearranged: bool = False  # Whether the program gets the tensors channels-last.
    expected: dict = field(default_factory=dict)
    seed: torch.Tensor | None = None
    rejection: str = ""

    def words(self):
        numbers = [self.rearranged]
        for setting in self.settings:
            numbers += setting if isinstance(setting, tuple) else [setting]
        return " ".join([self.op, *(f"{number:g}" for number in numbers)])

    def __str__(self):
        shapes = " ".join(str(list(x.shape)) for x in self.inputs)
        layout = "rearranged" if self.rearranged else "contiguous"
        return f"{self.op} of {layout} {self.inputs[0].dtype} {shapes} with {self.settings}"


class Draw(random.Random):
    def chance(self, probability):
        return self.random() < probability

    def size(self, small, large):
        """Mostly small, to meet the edge cases, and sometimes large, to fill vectors and tiles."""
        return self.randint(1, large if self.chance(0.3) else small)

    def pair(self, *choices):
        first = self.choice(choices)
        return first, first if self.chance(0.6) else self.choice(choices)

    def spoiled(self, size):
        """Now and then returns a wrong size, which both sides should reject."""
        return size + 1 if self.chance(0.015) else size

    def batch(self):
        return self.choices([[], [0], [1], [2], [3], [5]], [2, 1, 5, 6, 4, 2])[0]


def draw_convolution(draw, op):
    groups = draw.choice([1, 1, 1, 1, 2, 3, 8, 17])
    most = 1 if groups > 1 and draw.chance(0.4) else 70 // groups
    ins, outs = (draw.size(min(4, most), most) for _ in range(2))
    kernel = draw.pair(1, 1, 2, 3, 3, 3, 4, 5, 7)
    stride, dilation = draw.pair(1, 1, 1, 2, 2, 3, 4), draw.pair(1, 1, 1, 1, 2, 3)
    padding = draw.pair(0, 0, 0, 1, 1, 2, 3, 5)
    if op == "conv_transpose2d":
        # The padding cuts off pixels, so more of it needs a larger input.
        pixels = [
            2 * p // s + draw.size(5, 10) - draw.chance(0.1)
            for p, s in zip(padding, stride, strict=True)
        ]
        pixels = [max(1, size) for size in pixels]
        extra = tuple(
            draw.spoiled(draw.randrange(max(both))) for both in zip(stride, dilation, strict=True)
        )
        weight = [groups * ins, outs, *kernel]
        settings = [stride, padding, extra, groups, dilation]
    else:
        # A few of these sizes are one pixel too small for the kernel.
        pixels = [
            max(1, d * (k - 1) - 2 * p + draw.size(10, 24) - draw.chance(0.1))
            for k, p, d in zip(kernel, padding, dilation, strict=True)
        ]
        weight = [groups * outs, ins, *kernel]
        settings = [stride, padding, dilation, groups]
    if op == "conv1d":
        pixels, weight = [pixels[0] + draw.choice([0, 0, 100])], weight[:3]
        settings = [stride[0], padding[0], dilation[0], groups]
    shapes = [[*draw.batch(), draw.spoiled(groups * ins), *pixels], weight]
    if draw.chance(0.6):
        shapes.append([draw.spoiled(groups * outs)])
    return [torch.randn(shape) for shape in shapes], settings


def draw_pooling(draw, op):
    x = torch.randn([*draw.batch(), draw.size(4, 40), draw.size(16, 30), draw.size(16, 30)])
    if draw.chance(0.3):
        x = x.round()  # This makes ties.
    if op.startswith("adaptive"):
        return [x], [draw.pair(1, 1, 2, 3, 4, 5, 7, 13)]
    kernel = draw.pair(1, 2, 2, 3, 3, 4, 5)
    padding = tuple(draw.spoiled(draw.randint(0, k // 2)) for k in kernel)
    settings = [kernel, draw.pair(1, 2, 2, 3, 4), padding]
    if op == "max_pool2d":
        return [x], [*settings, draw.pair(1, 1, 1, 2, 3), draw.chance(0.4)]
    return [x], [*settings, draw.chance(0.4), draw.chance(0.5)]


def draw_attention(draw, _op):
    batch, heads = draw.batch(), draw.randint(1, 3)
    group = draw.choice([1, 1, 1, 2, 3])
    queries = draw.size(10, 150)
    keys = queries if draw.chance(0.5) else draw.size(10, 300)
    width = draw.size(8, 70)
    value_width = width if draw.chance(0.7) else draw.size(8, 70)
    shared = [1] * len(batch) if draw.chance(0.1) else batch
    inputs = [
        torch.randn([*batch, draw.spoiled(heads * group), queries, width]),
        torch.randn([*shared, heads, keys, draw.spoiled(width)]),
        torch.randn([*shared, heads, draw.spoiled(keys), value_width]),
    ]
    if draw.chance(0.5):
        scores = [*batch, heads * group, queries, draw.spoiled(keys)]
        shape = [1 if draw.chance(0.3) else size for size in scores]
        mask = torch.randn(shape[draw.randint(0, len(shape) - 2) :])
        # Adding one number to all of a query's scores changes nothing. The gradient of such a mask
        # is only rounding error, on both sides, so those masks are bool.
        inputs.append(mask > -0.5 if draw.chance(0.5) or shape[-1] < keys else mask)
    # A scale of 0 stands for the default.
    return inputs, [draw.chance(0.4), draw.choice([0, 0, 0.125, 0.25]), group > 1]


def attention(query, key, value, mask, is_causal, scale, enable_gqa):
    if is_causal and mask is not None:
        # PyTorch wants the two as one mask.
        seen = torch.ones(query.size(-2), key.size(-2), dtype=torch.bool).tril()
        mask = mask & seen if mask.dtype == torch.bool else mask.where(seen, -math.inf)
        is_causal = False
    with sdpa_kernel(SDPBackend.MATH):
        return F.scaled_dot_product_attention(
            query, key, value, mask, is_causal=is_causal, scale=scale or None, enable_gqa=enable_gqa
        )


# Each op has its share of the cases, a function that draws one, and its number of tensors.
OPS = {
    "conv1d": (2, draw_convolution, 3),
    "conv2d": (6, draw_convolution, 3),
    "conv_transpose2d": (2, draw_convolution, 3),
    "max_pool2d": (2, draw_pooling, 1),
    "avg_pool2d": (2, draw_pooling, 1),
    "adaptive_max_pool2d": (1, draw_pooling, 1),
    "adaptive_avg_pool2d": (1, draw_pooling, 1),
    "attention": (4, draw_attention, 4),
}


def apply(op, inputs, settings):
    function = attention if op == "attention" else getattr(F, op)
    return function(*inputs, *[None] * (OPS[op][2] - len(inputs)), *settings)


def make_case(seed, number, ops):
    """Draws a case, which depends only on the arguments, and computes PyTorch's results."""
    draw = Draw(f"{seed} {number}")
    torch.manual_seed(draw.getrandbits(32))
    op = draw.choices(ops, [OPS[op][0] for op in ops])[0]
    inputs, settings = OPS[op][1](draw, op)
    dtype = torch.float32 if draw.chance(0.7) else torch.float64
    inputs = [x.to(dtype) if x.is_floating_point() else x for x in inputs]
    case = Case(op, inputs, settings, rearranged=draw.chance(0.5))

    wide = [x.double().detach().requires_grad_() if x.is_floating_point() else x for x in inputs]
    try:
        # PyTorch skips some of its checks for a batch of no rows, so they are made on one row.
        if wide[0].numel() == 0:
            apply(op, [x.new_ones(1, *x.shape[1:]) if len(x) == 0 else x for x in wide], settings)
        output = apply(op, wide, settings)
    except (RuntimeError, ValueError) as error:
        case.rejection = str(error).splitlines()[0]
        return case
    case.seed = torch.randn(output.shape).to(dtype)
    # The window of a dilated max pooling may hold nothing but padding. Its -inf depends on no
    # pixel, but PyTorch would give its gradient to a pixel outside the window.
    output.backward(case.seed.double().where(output != -math.inf, 0))
    case.expected["output"] = output.detach()
    for i, x in enumerate(wide):
        if x.requires_grad:
            case.expected[f"grad{i}"] = torch.zeros_like(x) if x.grad is None else x.grad
    return case


def run_program(program, device, cases, folder):
    """Returns the program's tensors, and the messages of the cases that it has rejected."""
    tensors = {}
    for name, case in cases.items():
        tensors |= {f"{name}/input{i}": x for i, x in enumerate(case.inputs)}
        if case.seed is not None:
            tensors[f"{name}/seed"] = case.seed
    given, results = folder / "cases.safetensors", folder / "results.safetensors"
    save_file(tensors, given, {name: case.words() for name, case in cases.items()})
    results.unlink(missing_ok=True)
    run = subprocess.run([program, given, results, device], stdout=subprocess.PIPE, text=True)
    if run.returncode != 0:
        last = "".join(f" at case {name}: {cases[name]}" for name in run.stdout.split()[-1:])
        sys.exit(f"{program} ended with status {run.returncode}{last}")
    with safe_open(results, "pt") as file:
        return load_file(results), file.metadata() or {}


def error_of(found, expected, dtype):
    if found is None or found.shape != expected.shape or found.dtype != dtype:
        return math.inf
    if expected.numel() == 0:
        return 0.0
    difference = (found - expected).where(found != expected, 0).abs().max().item()
    largest = expected.nan_to_num(0, 0, 0).abs().max().item()
    return math.inf if math.isnan(difference) else difference / max(largest, 1)


def compare(name, case, results, rejection):
    """Returns the case's largest error, and how the two sides disagree if they do."""
    if case.rejection:
        return 0.0, "" if rejection else f"only PyTorch rejects it: {case.rejection}"
    if rejection:
        return 0.0, f"only Lockstep rejects it: {rejection}"
    dtype = case.inputs[0].dtype
    error, key = max(
        (error_of(results.get(f"{name}/{key}"), expected, dtype), key)
        for key, expected in case.expected.items()
    )
    return error, f"{key} differs by {error:.2g}" if error > TOLERANCES[dtype] else ""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("program", help="the path of random-shapes")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--cases", type=int, default=5000, help="how many cases to draw")
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--ops", nargs="+", choices=OPS, default=list(OPS))
    flags = parser.parse_args()
    if flags.cases < 1:
        parser.error("--cases must be at least 1")
    torch.set_num_threads(1)

    drawn, rejected, disagreed, worst = Counter(), Counter(), Counter(), defaultdict(float)
    numbers = range(flags.first, flags.first + flags.cases)
    with tempfile.TemporaryDirectory() as folder:
        for start in range(0, len(numbers), CASES_PER_FILE):
            batch = numbers[start : start + CASES_PER_FILE]
            cases = {str(number): make_case(flags.seed, number, flags.ops) for number in batch}
            results, rejections = run_program(flags.program, flags.device, cases, Path(folder))
            for name, case in cases.items():
                error, disagreement = compare(name, case, results, rejections.get(name))
                key = case.op, case.inputs[0].dtype
                worst[key] = max(worst[key], error)
                drawn[case.op] += 1
                rejected[case.op] += bool(case.rejection) and not disagreement
                disagreed[case.op] += bool(disagreement)
                if disagreement:
                    print(f"case {name}: {case}: {disagreement}", flush=True)

    print(f"{'op':20} cases  both reject  disagree  worst float32  worst float64")
    for op in flags.ops:
        errors = "".join(f"{worst[op, dtype]:15.1e}" for dtype in TOLERANCES)
        print(f"{op:20} {drawn[op]:5} {rejected[op]:12} {disagreed[op]:9}{errors}")
    print(f"{drawn.total()} cases on {flags.device}, {disagreed.total()} disagreements")
    return 1 if disagreed.total() else 0


if __name__ == "__main__":
    sys.exit(main())
