"""What the scripts in this folder share."""

from pathlib import Path

import torch
from safetensors.torch import save_file


def op_values(ops):
    """Takes {name: (op, shapes of its inputs)}, and returns what check_op_table reads."""
    values = {}
    for name, (op, shapes) in ops.items():
        torch.manual_seed(1)
        inputs = [torch.randn(shape).double().requires_grad_() for shape in shapes]
        output = op(*inputs)
        seed = torch.randn(output.shape).double()
        values |= {f"{name}/output": output, f"{name}/seed": seed}
        for i, grad in enumerate(torch.autograd.grad(output, inputs, seed)):
            values |= {f"{name}/input{i}": inputs[i], f"{name}/grad{i}": grad}
        for special in ("nan", "inf", "-inf"):
            first = inputs[0].detach().clone()
            first.view(-1)[:1] = float(special)
            values[f"{name}/output_{special}"] = op(first, *inputs[1:])
    return values


def write_reference(name, values):
    dense = {key: value.detach().contiguous().clone() for key, value in values.items()}
    path = Path(__file__).with_name(f"{name}.safetensors")
    save_file(dense, path, {"torch": str(torch.__version__)})
